"""A real Prometheus scrapes the metrics, set up as the manual says."""

import json
import socket
import subprocess
from contextlib import suppress

import httpx
from support.programs import require
from support.project import eventually
from web.tasks import fail_invoices


def test_prometheus_scrapes_labels_and_histograms(app, server, client, tmp_path):
    fail_invoices(app)
    app.get("invoice").options(queue="slow").enqueue(customer=9)
    scrape = {
        "job_name": "bide",
        "honor_labels": True,
        "scrape_interval": "2s",
        "authorization": {"credentials_file": str(server.token_file)},
        "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}],
    }
    (config := tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={address}"]

    def ask(query):
        with suppress(httpx.TransportError, ValueError):  # It is still starting.
            answer = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False).json()
            return [float(series["value"][1]) for series in answer["data"]["result"]]

    with subprocess.Popen([require("prometheus"), *options], stderr=subprocess.DEVNULL) as prometheus:
        try:
            assert eventually(lambda: ask("up == 1"), 90) == [1]
            assert ask('bide_job_attempts_total{job="invoice", queue="default", ending="failed"}') == [7]
            assert ask('bide_job_runs{job="invoice", state="unknown"}') == ask('bide_queue_depth{queue="slow"}') == [1]
            assert ask('bide_attempt_wait_seconds_count{job="invoice"}') == [8]
            (longest,) = ask('histogram_quantile(1, bide_attempt_duration_seconds_bucket{job="invoice"})')
            assert 0.5 <= longest <= 30
        finally:
            prometheus.kill()
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"], input=client.get("/metrics").text, text=True, capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, "")
