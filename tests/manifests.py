"""Short ways to write the objects that tests submit, beyond those of `green_sim.sandbox.manifests`."""

from green_api import names
from green_sim.sandbox.manifests import manifest, template


def cron_job(model, schedule, **spec):
    """A CronJob that is named after the model pod, and runs one copy of it each time."""
    fields = {"schedule": schedule, "jobTemplate": {"spec": {"template": template(model)}}, **spec}
    return manifest("batch/v1", "CronJob", model["metadata"]["name"], spec=fields)


def carbon_policy(name, **spec):
    return manifest(names.API_VERSION, "CarbonPolicy", name, spec=spec)
