"""The wheel works at both ends of the ranges in pyproject.toml, and not only with the versions of constraints.txt."""

import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

from components import component, for_the_index
from paths import ROOT

pytestmark = pytest.mark.timeout(600)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
(EXTRAS,) = (Requirement(line).extras for line in PROJECT["optional-dependencies"]["all"])
LINES = [*PROJECT["dependencies"], *(line for extra in EXTRAS for line in PROJECT["optional-dependencies"][extra])]
REQUIREMENTS = [each for each in map(Requirement, LINES) if each.name != "chardet"]  # which only Python 3.14 gets
TOOLS = ("hypothesis", "pytest", "pytest-timeout", "pytest-xdist", "python-docx", "reportlab")

# Ordinary tests, with the dependencies that each puts to work. The first four are a turn of each kind of agent.
TRIALS = {
    "test_loop.py::test_run_makes_a_failing_test_pass[anthropic]": "aiohappyeyeballs aiohttp msgspec yarl",
    "test_terminal_delivery.py::test_a_shell_takes_commands_but_nothing_proves_their_end": "psutil pyghostty",
    "test_acp.py::test_a_turn_is_streamed_logged_and_judged_by_its_stop_reason": "agent-client-protocol",
    "test_python_agents.py::test_a_sync_agent_from_setup_to_teardown[process]": "msgspec",
    "test_apprise.py::test_text_stays_text": "apprise",
    "test_bedrock.py::test_profiles_come_from_the_creators_files": "botocore",
    "test_blueprints.py::test_a_faulty_blueprint_is_refused_with_its_cause": "packaging",
    "test_catalog.py::test_a_model_is_looked_up_once": "genai-prices",
    "test_chat.py::test_a_long_reply_streams_once_and_stays_text": "markdown-it-py prompt-toolkit rich",
    "test_completion_words.py": "click",
    "test_config_edits.py": "tomlkit",
    "test_documents.py": "mammoth openpyxl pillow pypdfium2 python-pptx",
    "test_encodings.py::test_a_few_words_are_enough": "chardetng-py",
    "test_macos.py::test_an_authority_in_the_keychain_is_trusted": "truststore",
    "test_mcp_client.py::test_tools_are_listed_called_and_bounded": "anyio mcp mcp-types",
    "test_mcp_server.py::test_over_http_every_request_needs_a_token_and_has_its_scope": "starlette uvicorn",
    "test_mcp_servers.py::test_http_through_a_restart_and_an_outage[streamableHttp-http-mcp]": "httpx2",
    "test_memory.py::test_loose_answers_are_repaired_and_failed_ones_lose_nothing": "json-repair",
    "test_timing.py::test_a_change_of_the_clocks_neither_doubles_nor_drops_a_run": "cronsim tzdata",
    "test_secrets.py::test_a_locked_file_holds_a_result_back_until_it_can_be_masked": "click cryptography keyring",
    "test_skill_discovery.py::test_files_as_people_write_them": "pyyaml",
    "test_timing.py::test_a_time_is_read_as_people_write_it": "python-dateutil",
    "test_top.py::test_those_in_need_come_first_and_only_opening_marks_read": "rich textual",
    "test_audio.py::test_a_recording_is_measured_by_its_header_or_bounded_by_its_size": "tinytag",
    "test_web.py::test_html_becomes_markdown": "beautifulsoup4 markdownify",
}


def node_id(trial):
    name, separator, test = trial.partition("::")
    (file,) = (ROOT / "tests").rglob(name)
    return f"{file}{separator}{test}"


def floor_of(requirement):
    floors = [bound.version for bound in requirement.specifier if bound.operator in (">=", "==")]
    assert floors, f"{requirement} has no floor"
    return f"{requirement.name}=={floors[0]}"


def test_every_dependency_has_a_trial():
    assert {name for names in TRIALS.values() for name in names.split()} == {each.name for each in REQUIREMENTS}


@pytest.mark.parametrize(("end", "version"), [("lowest", "3.11"), ("newest", "3.13")])
def test_the_wheel_passes_the_trials(end, version, tmp_path):
    def run(*command, **more):
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", **more}
        done = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(done.stdout)  # a failure shows which versions were installed
        assert done.returncode == 0

    def uv(*arguments):
        run(component("uv", "bin/uv"), *arguments, **for_the_index())

    # Pinned outright, since uv's lowest-direct would quietly pass over a floor that cannot be installed.
    pins = [floor_of(requirement) for requirement in REQUIREMENTS] if end == "lowest" else []
    tools = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.split("==")[0] in TOOLS]
    python = tmp_path / "venv/bin/python"
    uv("venv", "--python", component(f"python{version.replace('.', '')}", f"bin/python{version}"), tmp_path / "venv")
    uv("build", "--wheel", "--python", python, "--out-dir", tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    uv("pip", "install", "--python", python, f"{wheel}[all]", *pins, *tools)
    trials = [node_id(trial) for trial in TRIALS]
    options = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "t", "--tb=short", "--durations=5"]
    run(python, "-m", "pytest", *options, *trials, PYTHONTZPATH="")  # so that zones come from tzdata
