"""Prometheus, Grafana and systemd."""

import json
import re
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from network import until
from running import ROOT, need, trafficd

from trafficd.anomaly.alerts import SIGNATURES

PROMETHEUS = ROOT / "configs/prometheus"
DASHBOARD = (ROOT / "configs/grafana/dashboards/trafficd.json").read_text()


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_rules():
    need("promtool")
    assert "9 rules found" in run("promtool", "check", "config", PROMETHEUS / "prometheus.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", ROOT / "tests/rules_test.yml")


def test_prometheus_scrapes_the_daemon_and_every_dashboard_query_has_data(network):
    need("prometheus", "promtool")
    (network.folder / "c.yaml").write_text("flows: {timeouts: {closed: 1}}")
    (network.folder / "p.yml").write_text((PROMETHEUS / "prometheus.yml").read_text().replace("15s", "1s"))
    network.serve()
    network.sensor("-i wire --eve eve.json --config c.yaml")
    network.start("prometheus --config.file=p.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090")

    def has_data(query):
        query = query.replace("$sensor", ".*").replace("$__rate_interval", "1m").replace("$__range", "1m")
        answer = network.get(f"api/v1/query?query={quote(query)}", 9090)
        results = json.loads(answer)["data"]["result"] if answer.startswith("{") else []
        return results and all(result["value"][1] != "NaN" for result in results)

    until(lambda: has_data("trafficd_build_info"), 60)
    network.browse(2)
    for target in (target for panel in json.loads(DASHBOARD)["panels"] for target in panel["targets"]):
        until(lambda target=target: has_data(target["expr"]))
    metrics = network.get("metrics")
    assert run("promtool", "check", "metrics", input=metrics) == ""
    assert "192.0.2" not in metrics
    assert all(
        f"\n{name}" in metrics
        for name in re.findall(r"\btrafficd_\w+\b(?!:)", (PROMETHEUS / "trafficd.rules.yml").read_text())
    )


def test_the_dashboard_fits_grafanas_schema():
    """TypeScript's enums do not take plain JSON values, so they are widened to those."""
    folder = ROOT / "tests/grafana"
    if not (folder / "node_modules").is_dir():
        pytest.skip("needs `npm install` in tests/grafana")
    source = """
        import type {Dashboard} from "@grafana/schema";
        type Plain<T> = unknown extends T ? T : T extends string ? `${T}` : T extends number ? number
            : T extends object ? {[K in keyof T]: Plain<T[K]>} : T;
        export const dashboard: Plain<Dashboard> = """
    with tempfile.TemporaryDirectory(dir=folder / "node_modules") as scratch:
        command = [
            folder / "node_modules/.bin/tsc",
            "--noEmit",
            "--strict",
            "--skipLibCheck",
            "--moduleResolution",
            "node",
            "d.ts",
        ]
        for text, status in ((DASHBOARD, 0), (DASHBOARD.replace('"gridPos"', '"gridPoss"'), 2)):
            Path(scratch, "d.ts").write_text(source + text)
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            assert done.returncode == status, done.stdout


def test_the_service_files(tmp_path):
    need("systemd-analyze", "logrotate")
    trafficd("install-service", "-i", "eth0", "--root", tmp_path)
    unit = tmp_path / "etc/systemd/system/trafficd.service"
    assert "trafficd" not in run(
        "systemd-analyze", "verify", *unit.parent.iterdir()
    )  # it also finds fault with the machine's units
    assert len(list(unit.parent.iterdir())) == 3
    assert "OK" in run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert "error:" not in run(
        "logrotate", "--debug", "--state", tmp_path / "state", tmp_path / "etc/logrotate.d/trafficd"
    )

    settings = tmp_path / "etc/trafficd/trafficd.yaml"
    assert 'interfaces: ["eth0"]' in settings.read_text()
    settings.write_text("host: mine")
    trafficd("install-service", "--root", tmp_path)
    assert settings.read_text() == "host: mine"


def test_reloading_needs_no_program_but_the_shell():
    (line,) = re.findall("^ExecReload=(.*)", (ROOT / "systemd/trafficd.service").read_text(), re.MULTILINE)
    with subprocess.Popen(["sleep", "9"]) as daemon:
        run(*shlex.split(line), env={"MAINPID": str(daemon.pid), "PATH": "/nowhere"})
    assert (shlex.split(line)[0], daemon.returncode) == ("/bin/sh", -signal.SIGHUP)


def test_no_notice_pages_as_an_attack():
    (excluded,) = re.findall(r'kind!~"(.*?)"', (PROMETHEUS / "trafficd.rules.yml").read_text())
    assert set(excluded.split("|")) == {kind for kind, signature in SIGNATURES.items() if signature.is_notice}


def test_our_data_source_replaces_none_of_the_users():
    (file,) = (ROOT / "configs/grafana/provisioning/datasources").iterdir()
    (source,) = yaml.safe_load(file.read_text())["datasources"]
    assert all("trafficd" in name for name in (file.name, source["name"], source["uid"]))
