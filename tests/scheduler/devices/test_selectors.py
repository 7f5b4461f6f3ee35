"""CEL selectors give what they give in Kubernetes."""

import subprocess
import sys

import msgspec
import pytest

from green_api.objects.devices import ResourceSlice
from green_scheduler.core.model.devices import DeviceSlice
from green_scheduler.core.plugins.devices.cel import Program
from tests.scheduler.devices.steps import OWN, device, resource_slice
from tests.scheduler.selector_corpus import DEVICE, corpus, spelled_out

# Where we differ, with our verdict. docs/reference/devices.md lists these.
DIFFERENCES = {
    spelled_out("dyn(C.memory) == '40Gi'"): "false",
    spelled_out("quantity('3') == G.index"): "false",
    "quantity('1.5Gi').asInteger() == 1610612736": "true",
    "quantity('2000m').isInteger()": "true",
    "quantity('2.0').isInteger()": "true",
}


def parsed(item):
    return DeviceSlice.of(msgspec.convert(resource_slice("n", [item]), ResourceSlice)).devices[0]


def verdict(expression):
    return {True: "true", False: "false"}.get(Program(expression).run(parsed(DEVICE)), "error")


def test_the_verdicts_are_those_of_the_real_kube_scheduler():
    assert {expression: verdict(expression) for expression in corpus()} == corpus() | DIFFERENCES


# From the examples in the documentation of Kubernetes' and cel-go's libraries.
@pytest.mark.parametrize(
    "expression",
    [
        "url('https://[::1]:80/').getHost() == '[::1]:80' && url('https://[::1]:80/').getHostname() == '::1'",
        "url('https://example.com:80/').getPort() == '80' && url('/path').getScheme() == ''",
        "url('https://example.com/path with spaces/').getEscapedPath() == '/path%20with%20spaces/'",
        "url('https://example.com/path?k1=a&k2=b&k2=c').getQuery() == {'k1': ['a'], 'k2': ['b', 'c']}",
        "!isURL('../relative-path') && !isURL('https://a:b:c/') && isURL('/absolute-path')",
        "!isIP('127.0.0.01') && !isIP('::ffff:1.2.3.4') && !isIP('fe80::1%eth0')",
        "ip.isCanonical('2001:db8::abcd') && !ip.isCanonical('2001:DB8::ABCD')",
        "ip('ff02::1').isLinkLocalMulticast() && !ip('224.0.1.1').isLinkLocalMulticast()",
        "ip('192.168.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast()",
        "string(cidr('192.168.0.1/24').masked()) == '192.168.0.0/24'",
        "cidr('::1/128').ip() == ip('0::1') && cidr('::1/128').prefixLength() == 128",
        "cidr('192.168.0.0/16').containsCIDR('192.168.10.0/24') && !isCIDR('192.168.0.0/33')",
        "!cidr('192.168.0.0/24').containsCIDR('192.168.0.0/23') && !cidr('::/0').containsIP('1.2.3.4')",
        "format.named('dns1123Label').value().validate('-a').hasValue() && !format.named('none').hasValue()",
        "format.dns1123LabelPrefix().validate('my-prefix-') == optional.none()",
        "!format.qualifiedName().validate('apiextensions.k8s.io/v1beta1').hasValue()",
        "!format.datetime().validate('2021-01-01T00:00:00Z').hasValue()",
        "format.date().validate('2021-02-30').hasValue()",
        "optional.unwrap([optional.of(42), optional.none()]) == [42] && [optional.of(1)].unwrapOpt() == [1]",
        "[1, 2, 3].transformMap(i, v, i % 2 == 0, [i, v].sum()) == {0: 1, 2: 5}",
        "{'greeting': 'hello'}.transformMapEntry(k, v, {v: k}) == {'hello': 'greeting'}",
        "'hello mellow'.lastIndexOf('ello', 6) == 1 && 'hello mellow'.indexOf('', 2) == 2",
        "'123 abc 456'.findAll('([0-9])+') == ['123', '456']",
        "size('ab') < 2.5 // device.attributes['x'].indexOf('",
    ],
)
def test_the_libraries_examples_hold(expression):
    assert Program(expression).run(parsed(DEVICE)) is True


@pytest.mark.parametrize(
    "expression",
    [
        f"{OWN}.index == 1",
        f"{OWN}['index'] == 1",
        f"{OWN}.?index.orValue(0) == 1",
        f"{OWN}['in' + 'dex'] == 1",
        f"{OWN}.exists(name, value, value == 1)",
        f"cel.bind(own, {OWN}, own.index == 1)",
        "device.attributes[device.driver].index == 1",
        r"device.attributes['gpu\x2eexample.com'].index == 1",
        "device . attributes['gpu.example.com'].index == 1",
        "[device].all(each, each.attributes['gpu.example.com'].index == 1)",
    ],
)
def test_devices_with_different_results_never_share_one(expression):
    program, devices = Program(expression), [parsed(device("gpu", index=index)) for index in (0, 1)]
    assert [program.run(each) for each in devices] == [False, True]
    assert program.input_of(devices[0]) != program.input_of(devices[1])


def test_the_library_is_not_loaded_until_a_selector_is_met():
    code = (
        "import sys, green_scheduler.core.engine as e; e.Engine(); sys.exit('cel_expr_python' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
