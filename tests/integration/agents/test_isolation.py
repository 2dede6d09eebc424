"""What is refused before any isolated worker starts. tests/real/test_runtimes.py has the rest."""


def test_what_would_open_the_isolation_or_cannot_be_enforced_is_refused(roost):
    (roost.work / "prompt.md").write_text("Be good.")
    (roost.work / "inside").symlink_to(roost.outside)
    (roost.outside / "prompt.md").write_text("Be good.")
    for flags, cause in (
        (["--dir", roost.outside], "holds your home"),
        (["--dir", roost.home.parent], "holds your home"),
        (["--mounts", roost.home / "agents"], "in Roost's home"),
        (["--mounts", "/nowhere"], "does not exist"),
        (["--mounts", "/usr:relative"], "PATH[:INSIDE][:rw]"),
        (["--system-prompt-file", "prompt.md"], "could change"),
        (["--system-prompt-file", "inside/prompt.md"], "could change"),
        (["--data-dir", "data"], "could change"),
        (["--image", "debian"], "--runtime docker"),
    ):
        assert cause in roost.cli("create", "a", "--runtime", "sandbox", *flags, code=2).stderr
    for flags in (["--no-network"], ["--mounts", "/usr"], ["--cpus", "1"]):
        assert "--runtime" in roost.cli("create", "a", *flags, code=2).stderr
    assert roost.fleet.agents() == []
