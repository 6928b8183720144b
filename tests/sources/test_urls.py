"""Only servers that these tests start, on loopback, are ever asked."""

import email.utils
import hashlib
import resource
import time

import pytest

from beam_tfrec import DataError, events
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.sources.web import addresses, answers, downloads
from beam_tfrec.sources.web.downloads import Wanted, download
from tests.support.data import build, digests, encoded, noise, put, records, rejects, write_csv
from tests.support.web import web_site

PNG = encoded(noise(0))


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_BACKOFF_SECONDS", 0.001)
    with web_site() as site:
        yield site


def get(url, checksum="", **options):
    options = UrlOptions(**{"allow_private_urls": True} | options)
    ((_, data),) = download([Wanted(url, checksum)], options)
    return data


def listed(site, folder, count):
    site.pages |= {f"/{i}?size=big": encoded(noise(i)) for i in range(count)}
    rows = [{"url": f"{site.url}/{i}?size=big", "label": i % 2} for i in range(count)]
    return write_csv(folder / "urls.csv", rows)


def test_a_later_run_asks_only_for_what_failed(site, tmp_path, out):
    manifest, options = listed(site, tmp_path, 12), {"allow_private_urls": True, "max_rejects": 2}
    pages = dict(site.pages)
    del site.pages["/3?size=big"]
    site.pages["/4?size=big"] = b"<html>Try later</html>"
    report = build(manifest, out, **options)
    assert report.reject_reasons == {"http_404": 1, "not_an_image": 1}
    assert any("404 Not Found" in line["detail"] for line in rejects(report))
    assert set(site.asked.values()) == {1}
    assert {agent.partition("/")[0] for agent in site.agents} == {"beam_tfrec"}
    assert not list(out.rglob("*.pack"))

    for expected in (("unchanged", 0), ("published", 2)):
        site.asked.clear()
        report = build(manifest, out, **options)
        assert (report.status, report.decoded) == expected
        assert site.asked == {"/3?size=big": 1, "/4?size=big": 1}
        site.pages = pages
    found = records(out)
    assert all((found[f"{site.url}/{i}?size=big"]["image"] == noise(i)).all() for i in range(12))
    build(manifest, tmp_path / "clean", **options)
    assert digests(out) == digests(tmp_path / "clean")


def test_downloads_are_counted_as_they_come(site, tmp_path, out):
    seen = []
    with events.listening(seen.append):
        build(listed(site, tmp_path, 12), out, allow_private_urls=True)
    start, end = seen.index(events.Phase("Downloading")), seen.index(events.Phase("Writing", 12))
    assert sum(it.amount for it in seen[start:end] if isinstance(it, events.Advance)) == 12


def test_a_refused_build_leaves_its_downloads_to_the_next(site, tmp_path, out):
    manifest = listed(site, tmp_path, 6)
    del site.pages["/3?size=big"]
    with pytest.raises(DataError, match="http_404"):
        build(manifest, out, allow_private_urls=True)
    site.asked.clear()
    report = build(manifest, out, allow_private_urls=True, max_rejects=1, resize="crop:4x4")
    assert (report.decoded, site.asked) == (5, {"/3?size=big": 1})


def test_a_bare_list_of_urls_keeps_its_first_line_and_its_slashes(site, tmp_path, out):
    site.pages = {"/photos/a/": PNG, "/get?id=b&s=%2F": PNG}
    links = [site.url + path for path in site.pages]
    build(put(tmp_path / "urls.txt", "\n".join(links)), out, allow_private_urls=True)
    assert records(out).keys() == set(links)


def test_a_hash_column_is_verified(site, tmp_path, out):
    site.pages = {"/a": PNG, "/b": PNG + b" "}
    rows = [{"url": site.url + it, "sha": hashlib.sha256(PNG).hexdigest()} for it in site.pages]
    options = {"allow_private_urls": True, "checksum_column": "sha", "max_rejects": 1}
    report = build(write_csv(tmp_path / "m.csv", rows), out, **options)
    assert [(it["key"], it["reason"]) for it in rejects(report)] == [
        (f"{site.url}/b", "wrong_hash")
    ]


def test_only_what_a_request_cannot_hold_is_escaped(site):
    site.pages["/a%20b/%C3%A9%2F.png?x=1+2"] = PNG
    assert get(f"{site.url}/a b/é%2F.png?x=1+2#top") == PNG
    assert [get(it).reason for it in ("http://", "http://[x/a")] == ["bad_url"] * 2


def test_which_checksums_are_hashes():
    md5 = hashlib.md5(b"a").hexdigest()
    for checksum in (md5, md5.upper(), f"md5:{md5}", "v2", "17"):
        assert answers.wrong_hash(b"a", checksum, "auto") is None
    assert answers.wrong_hash(b"b", md5, "auto").reason == "wrong_hash"
    assert answers.wrong_hash(b"a", "v2", "md5").reason == "wrong_hash"
    assert answers.wrong_hash(b"b", md5, "none") is None


def test_loopback_is_refused_by_number_and_by_name(site, tmp_path, out):
    with pytest.raises(DataError, match="--allow-private-urls"):
        build(listed(site, tmp_path, 2), out)
    by_name = f"http://localhost:{site.server_port}/a"
    assert get(by_name, allow_private_urls=False).reason == "private_url"
    assert site.connections == 0


def test_a_redirect_is_guarded_too(site, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    with web_site("127.0.0.2") as inner:
        inner.pages["/a"] = PNG
        site.pages["/a"] = lambda it: it.answer(302, b"", ("Location", f"{inner.url}/a"))
        assert get(f"{site.url}/a", allow_private_urls=False).reason == "private_url"
        assert (site.asked["/a"], inner.connections) == (1, 0)
        assert get(f"{site.url}/a") == PNG


def test_which_addresses_are_public():
    private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 "
    private += "168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fec0::1 "
    private += "fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: "
    private += "2130706433 0x7f.1 127.1 name"
    assert [it for it in private.split() if addresses.is_public(it)] == []
    public = ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]
    assert all(map(addresses.is_public, public))


def test_many_are_in_flight_on_kept_connections_and_a_host_has_its_limit(site):
    site.pages, site.delay = {f"/{i}": PNG for i in range(60)}, 0.05
    options = UrlOptions(allow_private_urls=True, url_host_connections=6)
    found = list(download([Wanted(site.url + path) for path in site.pages], options))
    assert [data for _, data in found] == [PNG] * 60
    assert site.most_busy == site.connections == 6


def test_retry_after_is_waited_for_and_only_passing_faults_are_retried(site):
    times = []

    def busy_once(handler):
        times.append(time.monotonic())
        handler.answer(200, PNG) if times[1:] else handler.answer(429, b"", ("Retry-After", 1))

    site.pages = {"/busy": busy_once, "/down": lambda it: it.answer(503)}
    assert get(f"{site.url}/busy") == PNG
    assert times[1] - times[0] >= 1
    assert [get(f"{site.url}/{it}").reason for it in ("down", "gone")] == ["http_503", "http_404"]
    assert (site.asked["/down"], site.asked["/gone"]) == (3, 1)
    assert 55 < answers.retry_after(email.utils.formatdate(time.time() + 60, usegmt=True)) <= 60
    assert answers.retry_after("soon") == 0


def test_a_host_that_asks_for_an_hour_is_left_alone(site):
    site.pages = {f"/{i}": lambda it: it.answer(429, b"", ("Retry-After", 3600)) for i in range(9)}
    options = UrlOptions(allow_private_urls=True, url_host_connections=1)
    found = download([Wanted(site.url + path) for path in site.pages], options)
    assert [data.reason for _, data in found] == ["http_429"] * 9
    assert site.asked.total() == 1


def test_answers_that_never_end_are_cut_or_go_round(site):
    def endless(block, pause):
        def answer(handler):
            handler.send_response(200)
            handler.end_headers()
            while handler.wfile.write(block):
                time.sleep(pause)

        return answer

    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nabc")
        handler.close_connection = True

    site.pages = {"/drip": endless(b"x", 0.02), "/flood": endless(bytes(9999), 0), "/cut": cut}
    site.pages["/loop"] = lambda it: it.answer(302, b"", ("Location", "/loop"))
    site.pages["/file"] = lambda it: it.answer(302, b"", ("Location", "file:///a.png"))
    assert get(f"{site.url}/drip", url_timeout=0.2, url_retries=0).reason == "timeout"
    assert get(f"{site.url}/flood", url_max_size=10**6).reason == "too_large"
    assert get(f"{site.url}/cut").reason == "unreachable"
    assert get(f"{site.url}/loop").reason == get(f"{site.url}/file").reason == "bad_url"


@pytest.mark.parametrize(
    ("headers", "is_refused"),
    [
        (["noai"], True),
        (["nofollow, NoImageIndex"], True),
        (["nofollow", "beam_tfrec: noindex"], True),
        (["max-snippet: 20, noimageai"], True),
        (["otherbot: nofollow, noindex"], False),
        (["max-image-preview: none", "all"], False),
    ],
)
def test_robots_tags(site, headers, is_refused):
    site.pages["/a"] = lambda it: it.answer(200, PNG, *(("X-Robots-Tag", h) for h in headers))
    found = get(f"{site.url}/a")
    assert found.reason == "robots" if is_refused else found == PNG


def test_the_tags_of_links_that_are_the_users_own_can_be_passed_over(site):
    site.pages["/a"] = lambda it: it.answer(200, PNG, ("X-Robots-Tag", "none"))
    assert "--ignore-robots" in get(f"{site.url}/a").detail
    assert get(f"{site.url}/a", ignore_robots=True) == PNG


def test_redirects_and_headers_as_servers_write_them(site):
    site.pages["/a/b"] = lambda it: it.answer(302, b"", ("Location", "my photo.png?s=%2F"))
    site.pages["/a/my%20photo.png?s=%2F"] = lambda it: it.answer(200, PNG, ("Policy", "x" * 20_000))
    site.pages["/round"] = lambda it: it.answer(307, b"", ("Location", "/round"))
    site.pages["/file"] = lambda it: it.answer(301, b"", ("Location", "file:///etc/hostname"))
    assert get(f"{site.url}/a/b") == PNG
    assert [get(f"{site.url}/{it}").reason for it in ("round", "file")] == ["bad_url"] * 2


def test_a_low_limit_of_open_files_is_raised(site):
    site.pages["/a"] = PNG
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (500, limits[1]))
        assert get(f"{site.url}/a", url_connections=600) == PNG
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
