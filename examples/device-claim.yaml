# A Job whose pod gets one GPU through dynamic resource allocation, in the cleanest hour of the next eight.
# It needs Kubernetes 1.34 and a DRA driver. Put your own training in place of the image and the command.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claimed
  annotations:
    green-scheduler.io/max-delay: 8h
spec:
  template:
    spec:
      schedulerName: green
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: one-gpu}
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {cpu: "1", memory: 64Mi}
            claims: [{name: gpu}]
