apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
volumePluginDir: /var/lib/volume-plugins # the default is in the host's /usr
resolvConf: ""
makeIPTablesUtilChains: false
oomScoreAdj: 0
# For `kubectl logs` and `exec`. Nothing outside the node's own network can reach the kubelet.
authentication:
  anonymous:
    enabled: true
authorization:
  mode: AlwaysAllow
# The host's swap and a full disk must not decide a test.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 100Mi
