"""`kubectl green completion`."""

from enum import StrEnum
from typing import Annotated

import typer


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


# Each asks kubectl_complete-green, as kubectl does, and drops its last line, which is for kubectl.
_SCRIPTS = {
    Shell.BASH: """_kubectl_green() {
  local words IFS=$'\\n'
  IFS=' ' read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
  COMPREPLY=($(kubectl_complete-green "${words[@]:1}" | sed '$d' | cut -f1))
}
complete -o default -F _kubectl_green kubectl-green""",
    Shell.ZSH: """_kubectl_green() {
  local -a found=(${(f)"$(kubectl_complete-green "${(@)words[2,CURRENT]}" | sed '$d' | cut -f1)"})
  compset -P '--*='
  compadd -a found || _files
}
compdef _kubectl_green kubectl-green""",
    Shell.FISH: """complete -c kubectl-green -f \\
  -a '(kubectl_complete-green (commandline -opc)[2..] (commandline -ct) | sed \\$d)'""",
}


def completion(shell: Annotated[Shell, typer.Argument(help="Which shell.", metavar="bash|zsh|fish")]) -> None:
    """Print a script that completes kubectl-green.

    Use it as: source <(kubectl green completion bash). `kubectl green`, with a space, needs none: kubectl's
    own completion asks kubectl_complete-green, which is installed beside the plugin.
    """
    typer.echo(_SCRIPTS[shell])
