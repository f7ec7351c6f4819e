import bide


def test_force_acts_on_the_held_run_with_its_own_arguments(on_each_store, app, client):
    purged = []
    purge = app.job(name="purge", when=bide.Mains())(lambda ctx, folder="ALL": purged.append(folder))
    app.device.set(power="battery")
    held = purge.enqueue(folder="tmp")
    with app.running():
        client.post("/do/force", data={"job": "purge"})
        assert (held.wait("30s").state, purged, len(app.runs())) == ("succeeded", ["tmp"], 1)
