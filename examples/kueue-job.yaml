# It waits for the cleanest two hours of the next twelve, holding no quota. Its namespace must have the label
# green-scheduler.io/defer=enabled, and a LocalQueue named main.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    green-scheduler.io/max-delay: 12h
    green-scheduler.io/runtime: 2h
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2", memory: 256Mi}
