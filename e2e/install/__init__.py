"""The images, the chart and the plain manifests, as an administrator uses them."""
