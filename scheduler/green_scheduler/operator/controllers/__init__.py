"""The custom resources that configure the scheduler."""
