from pathlib import Path

from support.project import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "feeds"
FEED = b"""<?xml version="1.0"?><rss><channel><title>News</title>
<item><title>First post</title><link>https://example.org/1</link></item></channel></rss>"""


def test_the_feed_reader_from_install_to_uninstall(project, web):
    (folder := project.folder / "feeds").mkdir()
    for name in ("bide-extension.toml", "feeds.py"):
        (folder / name).write_text((EXAMPLE / name).read_text().replace("https://peps.python.org", web.url))
    web.answer = lambda request: (304, {}, b"") if "if-none-match" in request.headers else (200, {"ETag": '"1"'}, FEED)

    assert "you did not consent" in project.bide("ext", "install", "feeds", input="n\n", expect=1)
    assert "pass --yes" in project.bide("ext", "install", "feeds", input="", expect=1)
    shown = project.bide("ext", "install", "feeds", input="y\n")
    assert ("feeds/refresh runs every 30m" in shown, f"It may contact {web.url}" in shown) == (True, True)
    assert "First post https://example.org/1" in project.bide("now", "feeds/refresh")
    assert "First post" not in project.bide("now", "feeds/refresh") + project.bide("logs", "feeds/refresh")
    assert "succeeded recently" in project.bide("ext", "list")

    manifest = folder / "bide-extension.toml"
    manifest.write_text(manifest.read_text().replace('"30m"', '"15m"').replace("1.0.0", "1.1.0"))
    assert "will run every 15m" in project.bide("ext", "update", "feeds", input="n\n", expect=1)
    assert [(info["version"], info["update_waits"]) for info in project.json("ext", "list")] == [("1.0.0", True)]
    project.bide("ext", "enable", "feeds", "--update", "--yes")

    assert "Pending runs, its data and its grant are kept" in project.bide("ext", "disable", "feeds")
    assert "The extension feeds is disabled" in project.bide("now", "feeds/refresh", "--force", expect=75)
    project.bide("ext", "revoke", "feeds")
    assert "has no grant" in project.bide("now", "feeds/refresh", expect=1)
    project.bide("ext", "uninstall", "feeds")
    assert (project.json("ext", "list"), project.json("runs"), len(web.requests)) == ([], [], 2)


def test_an_administrator_signs_and_applies_a_policy_to_running_work(project, write, web):
    folder = write(
        f"ctx.http.get({web.url!r}); time.sleep(600)", f'idempotent = true\npermissions = ["network:{web.url}"]'
    )
    project.bide("ext", "install", folder, "--yes")
    key = project.bide("policy", "keygen", "key.pem").strip()
    (project.folder / "policy.toml").write_bytes('\ufeffLayer = "Device"\r\nepoch = 1\r\npermissions = []\r\n'.encode())
    (project.folder / "policy.json").write_text(project.bide("policy", "sign", "policy.toml", "--key", "key.pem"))
    project.start_owner()
    project.bide("now", "sample/main", "--detach")
    eventually(lambda: web.requests)
    assert "missing, so no extension runs" in project.bide("policy", "pin", key)
    assert "permissions = none" in project.bide("policy", "apply", "policy.json")
    eventually(lambda: project.json("runs")[0]["state"] == "ready")
    assert f"The device policy forbids the permission network:{web.url}" in project.bide("why", "sample/main")


def test_export_import_approve_recover_and_privacy(project):
    project.bide("add", "backup", "--", "echo", "done")
    project.bide("export", "bundle.json")
    project.options = ["--data-dir", "new"]
    assert "bide --data-dir new approve backup" in project.bide("import", "bundle.json")
    project.bide("now", "backup", expect=75)
    assert "'echo done'" in project.bide("approve", "backup", input="y\n")
    assert "approve backup" in project.bide("recover")
    assert "only through socks5h://127.0.0.1:9" in project.bide(
        "privacy", "anonymous", "--route", "socks5://127.0.0.1:9"
    )
    project.bide("privacy", "standard")
    assert project.json("privacy")["anonymous"] is False
