"""The address rules, as pure functions: nothing here connects or looks a name up."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs import ConfigError, InvalidRequest, Manager
from exportjobs.webhooks.guard import MAX_URL, Endpoint, Guard

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.16.0.1
    192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1
    2001:db8::1 2002:a00:1::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ff0e::1"""
PUBLIC = "1.1.1.1 100.128.0.1 172.32.0.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::1.1.1.1"


def test_only_public_addresses_pass_by_default():
    addresses = (PRIVATE + " " + PUBLIC).split()
    assert [address for address in addresses if Guard([]).permits("example.com", address)] == PUBLIC.split()


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_fares_the_same_inside_an_ipv6_one(address):
    guard = Guard(["10.0.0.0/8"])
    forms = [address, IPv6Address(f"::ffff:{address}"), IPv6Address(f"64:ff9b::{address}")]
    assert len({guard.permits("example.com", str(form)) for form in forms}) == 1


def test_the_allow_list_opens_what_it_names_and_no_more():
    guard = Guard(["10.1.0.0/16", "192.168.0.7", "FD00::/8", " Hooks.Internal. "])
    for address in ("10.1.2.3", "192.168.0.7", "fd00::1"):
        assert guard.permits("example.com", address)
    for address in ("10.2.0.1", "192.168.0.8", "127.0.0.1"):
        assert not guard.permits("example.com", address)
    assert guard.permits("hooks.internal", "172.16.0.1")
    assert guard.permits("hooks.internal.", "172.16.0.1")
    assert not guard.permits("hooks.internal.example.com", "172.16.0.1")
    assert not guard.permits("my.hooks.internal", "172.16.0.1")


@pytest.mark.parametrize("entry", ["http://hooks", "hooks:80", "*.internal", "10.0.0.5/8", "10.0.0", "10.0.0.0/33", ""])
def test_a_wrong_allow_entry_stops_the_start(entry):
    with pytest.raises(ConfigError, match="webhook_allow"):
        Manager(webhook_allow=[entry])


@pytest.mark.parametrize(
    "host",
    ["LocalHost", "10.0.0.1", "[::1]", "[::ffff:7f00:1]", "0x7f.1", "2130706433", "0", "１２７.0.0.1", "a@127.1"],
)
def test_a_private_address_is_seen_in_any_spelling(host):
    with pytest.raises(InvalidRequest, match="webhook_allow"):
        Guard([]).check(f"http://{host}/hook")


@pytest.mark.parametrize(
    "url",
    [
        *("", "example.com/hook", "ftp://example.com", "file:///x", "http://", "http://a..b", "http://[x]", 7),
        *("http://a:0", "http://a:65536", "http://a:b", "http://a%00b", "http://[fe80::1%25eth0]", "http://a\\@b"),
        *("http://a/\r\nX: y", "http://a/\0", "http://a/\ud800", "http://a/b c", "http://a/" + "x" * MAX_URL),
    ],
    ids=lambda url: ascii(url)[:30],
)
def test_a_malformed_url_is_refused_by_the_name_of_its_field(url):
    with pytest.raises(InvalidRequest, match=r"^webhook_url must"):
        Endpoint.parse(url)


def test_a_url_is_read_as_people_type_it():
    assert Endpoint.parse("HTTPS://Bücher.Example/x")[1:] == ("xn--bcher-kva.example", 443)
    assert Endpoint.parse("http://me:pw@[2606:4700::1111]:81")[1:] == ("2606:4700::1111", 81)


@given(st.text("a1.:/@[]%#?-é。 ", max_size=12))
def test_any_text_is_a_url_or_a_refusal(text):
    try:
        assert Endpoint.parse(f"http://{text}").host.isascii()
    except InvalidRequest as error:
        assert "webhook_url" in str(error)
