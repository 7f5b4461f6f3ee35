from green_sim.sandbox.control_plane import SHIPPED


def test_the_sandbox_links_to_every_crd_and_the_rbac(pytestconfig):
    root = pytestconfig.rootpath.resolve()

    linked = {link.resolve() for link in SHIPPED.iterdir()}

    assert linked == {*root.glob("crds/*.yaml"), root / "manifests/rbac.yaml"}
