# Goes to the worker cluster in which its run and the moving of its data emit least.
# In a namespace that has opted in, it also waits up to eight hours for a cleaner hour there.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    green-scheduler.io/max-delay: 8h
    green-scheduler.io/runtime: 2h
    green-scheduler.io/data-gigabytes: "500"
    green-scheduler.io/data-zone: germany
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example.com/train:1
          resources:
            requests: {cpu: "16"}
            limits: {nvidia.com/gpu: "4"}
