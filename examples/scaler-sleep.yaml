# Runs this namespace's Deployments, StatefulSets and CronJobs in office hours only. It needs no grid data.
# To work late: kubectl green wake --for 2h
apiVersion: green-scheduler.io/v1alpha1
kind: CarbonAwareScaler
metadata:
  name: office-hours
spec:
  sleep:
    # Whatever has the label `always-on` keeps running. Without a selector, everything sleeps.
    selector:
      matchExpressions: [{key: always-on, operator: DoesNotExist}]
    awake:
      - {days: [Mon, Tue, Wed, Thu, Fri], start: "08:00", end: "19:00", timeZone: Europe/Berlin}
