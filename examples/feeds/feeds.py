"""A feed reader. It asks only for what has changed, and keeps the latest entries in its private storage."""

from xml.etree import ElementTree

import bide

FEEDS = ["https://peps.python.org/peps.rss"]
KEPT = 100


def refresh(ctx: bide.Context) -> None:
    for url in FEEDS:
        known = ctx.storage.get(url, {"etag": None, "entries": []})
        response = ctx.http.get(url, headers={"If-None-Match": known["etag"]} if known["etag"] else {})
        if response.status == 304:
            continue
        if response.status != 200:
            raise bide.Retry(f"{url} answered {response.status}")
        new = [entry for entry in entries(response.content) if entry not in known["entries"]]
        for entry in new:
            print(entry["title"], entry["link"])
        ctx.storage[url] = {"etag": response.headers.get("etag"), "entries": (new + known["entries"])[:KEPT]}
        ctx.commit()


def entries(document: bytes) -> list[dict[str, str]]:
    """Of RSS or Atom."""
    root, found = ElementTree.fromstring(document), []
    for item in root.findall(".//item") + root.findall(".//{*}entry"):
        link = item.find("{*}link")
        address = "" if link is None else link.get("href") or link.text or ""
        found.append({"title": (item.findtext("{*}title") or "").strip(), "link": address.strip()})
    return found
