"""Helpers that trace the network addresses that a command binds and connects to."""

import re
import shutil

import pytest

requires_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")


def build_strace_command(trace_path):
    """Return a command prefix that logs `connect` and `bind` calls to `trace_path`."""
    # DNS datagrams and Ray's probe for its own address also call `connect`.
    return "strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", trace_path


def assert_loopback_only(trace_path):
    """Assert that the trace contains only loopback addresses and no DNS query."""
    pattern = r'(\w+)\(\d+, \{sa_family=AF_INET.*?htons\((\d+)\).*?"(.*?)"'
    calls = re.findall(pattern, trace_path.read_text())
    assert {syscall for syscall, _, _ in calls} == {"connect", "bind"}
    assert {address for _, _, address in calls} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for _, port, _ in calls}  # a local resolver would forward the query
