"""Every stated limit. Each needs a figure in docs/reference/limits.md, and a test: see tests/durability/limits/."""

from roost.core.errors import RoostError

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

MESSAGE_BYTES = MIB
ATTACHMENT_BYTES = 20 * MIB  # of one message, or of the images in one tool result
ATTACHMENTS = 20
HTTP_BODY_BYTES = 32 * MIB
HTTP_BODY_MARKS = 2_500_000  # commas and opening brackets: each may take 30 bytes of memory once parsed
MCP_BODY_BYTES = 8 * MESSAGE_BYTES  # JSON may spell a byte in six
CONFIG_BYTES = MIB
KUBECONFIG_BYTES = 4 * MIB
SPEC_BYTES = MIB
NESTING = 64
FOLDER_DEPTH = 256  # in a snapshot or on a volume; much deeper, and it could not be deleted again
INBOX_MESSAGES = 10_000
CHILD_DEPTH = 4
OPEN_CHILDREN = 256  # unfinished tasks that one message has given to children
CHILD_RESULT_CHARS = 32 * KIB  # that a model sees; also of a dependency's reply
CHILD_RESULTS_BYTES = 32 * MIB  # of all the replies that a Python parent is handed at once
DEPENDENCIES = 100  # of one message
BACKLOG_TASKS = 500  # in one file
RACE_ATTEMPTS = 20
SEARCH_HITS = 500  # of one search of the log
SCHEDULES = 100  # per agent
SHORTEST_INTERVAL_S = 1  # of a schedule
NAME_CHARS = 63
LABEL_CHARS = 200  # an idempotency key or the name of a chat
DURATION_S = 366 * 24 * 3600

MODEL_REPLY_BYTES = 64 * MIB  # as streamed, framing included
MODEL_CONTENT_CHARS = 8 * MIB  # of its text and calls, which are copied several times on the way to disk
MODEL_SILENCE_S = 600
LINK_FRAME_BYTES = MODEL_REPLY_BYTES + MIB  # room for any call that a reply can hold

TUNNELS = 256  # connections of one worker at once: to the gateway, and again to the proxy
GATEWAY_BYTES = 2 * HTTP_BODY_BYTES  # of the requests that one worker has under way
PROXY_HEAD_BYTES = 64 * KIB
HOST_REQUESTS = 20  # that one agent has open, for hosts that it was refused

CHECKPOINT_BYTES = GIB  # of the files that one checkpoint has to store: those that have changed, or at first all
CHECKPOINT_FILES = 100_000
CHECKPOINT_LISTING_S = 20

PROMPT_DOCUMENT_CHARS = 32 * KIB  # of AGENTS.md, MEMORY.md or a summary, in the system prompt
RESULT_EDGE_BYTES = 16 * KIB  # the model sees this much of each end of a long result
STORED_OUTPUT_BYTES = 64 * MIB
EDITED_FILE_BYTES = 16 * MIB
REQUEST_DIFF_CHARS = 100_000
EXEC_DEFAULT_S = 300
EXEC_MAX_S = 4 * 3600
BACKGROUND_COMMANDS = 8  # of one agent at once
BACKGROUND_S = 8 * 3600  # for which one may run, and so keep its worker awake
BACKGROUND_WAIT_S = 600  # of one read
FILE_TOOL_S = 60
DEADLINE_SLACK_S = 1.0  # so that a worker enforces max_time only if the supervisor is not there to do it
SEARCH_RESULTS = 500
READ_LINES = 2000
LISTED_NAMES = 1000
PLAN_STEPS = 50

DOWNLOAD_BYTES = 5 * MIB  # after decompression
MARKDOWN_BYTES = 2 * DOWNLOAD_BYTES  # absolute links can make it longer than its source
REDIRECTS = 10
WEB_CALLS_AT_ONCE = 16  # each may hold a whole body
CONVERSIONS_AT_ONCE = 2
CONVERSION_MEMORY_BYTES = GIB
DOCUMENT_BYTES = 100 * MIB  # of a document or a picture that read_file converts
DOCUMENT_UNPACKED_BYTES = 512 * MIB
DOCUMENT_TEXT_BYTES = 16 * MIB
PICTURE_BYTES = 3 * MIB  # that a model is shown; as base64, it stays under the 5 MB that some providers take
PICTURE_PIXELS = 2000  # on each side; Anthropic takes no more in a request with over 20 pictures

SKILLS = 200
SKILL_FOLDERS = 2000  # that are searched in one place
SKILL_NAME_CHARS = 64
SKILL_DESCRIPTION_CHARS = 1024
FRONT_MATTER_CHARS = 16 * 1024

TOOLS_OFFERED = 108  # with the built-in ones, the 128 that OpenAI takes
MCP_SERVERS = 32
TOOL_FILES = 200
LISTED_TOOLS = 1000  # of one server
LISTED_PAGES = 100
LISTED_BYTES = MIB  # of its descriptions and schemas
PROGRAM_LINE_BYTES = 16 * MIB  # of one message from an MCP server or an ACP agent
ACP_TURN_CHARS = 8 * MIB
STARTUP_S = 30  # for a server to connect and list its tools, or for a tool file to be imported
TOOL_DESCRIPTION_CHARS = 4096
SCHEMA_BYTES = 32 * KIB
PYTHON_RESULT_BYTES = 15 * MIB  # of a Python tool or agent, once encoded

PYTHON_CANCEL_S = 5  # for `handle` to end once its message is cancelled
PYTHON_STOP_S = 10  # for all of an agent's code to end, `teardown` included

MERGE_FIXES = 3  # how often a queue hands one agent's merge back
DEPENDENCY_DIFF_CHARS = 16 * KIB  # that a dependant is shown, of all its parents' diffs together
PATCH_BYTES = 8 * MIB
FORGE_PAGES = 100  # of one listing
FORGE_LOG_BYTES = 8 * KIB  # of the end of a failed job's log
FEEDBACK_CHARS = 64 * KIB  # of one round of a pull request, or of an issue
COPIED_FILES = 1000
COPIED_BYTES = 100 * MIB
GIT_S = 600
BUNDLE_BYTES = GIB

CARRIED_BYTES = GIB  # of a directory, a mount or a skill that is copied to a pod
CARRIED_FILES = 100_000
VOLUME_BYTES = 32 * GIB  # of what comes back from one
VOLUME_FILES = 2_000_000

IMPORTED_BYTES = 32 * MIB  # of a history, of a file of schedules, or of all the skills together
IMPORTED_FILES = 5000  # of all the skills together

BLUEPRINT_FILES = 2000
BLUEPRINT_BYTES = 100 * MIB
COMPONENTS = 64  # of one blueprint, direct or not
SOURCE_CHARS = 4 * KIB  # of a path or URL that a blueprint comes from
PARSED_BYTES = 128 * KIB  # of a Python file that is checked ahead: the parser holds up the event loop
PARAMS_BYTES = 64 * KIB
INSTALL_S = 1800  # for a blueprint's requirements

TOKENS = 1000
BROWSERS = 20  # signed in at once; one more signs the oldest out
BROWSER_S = 30 * 24 * 3600
SIGN_IN_CODE_S = 300
PUBLIC_BODY_BYTES = 4 * KIB  # of a request that needs no token
SECRETS = 200
SECRET_BYTES = 32 * KIB

SNAPSHOT_BYTES = 4 * GIB  # unpacked
SNAPSHOT_MEMBERS = 200_000
SNAPSHOT_EVENT_BYTES = 256 * MIB  # they are replayed in one commit
SNAPSHOT_MANIFEST_BYTES = 4 * MIB

OUTBOX_POSTS = 1000  # waiting for one outlet; as many past ones are remembered
OUTBOX_S = 24 * 3600  # for which a post is tried
POST_S = 20  # for one attempt
UPLOAD_S = 300  # for one attempt to send a file to a chat
PAIRING_S = 600  # for which a code counts
PAIRING_TRIES = 5  # wrong codes from one sender, after which the right one is ignored too
PAIRING_TRIES_IN_ALL = 50  # after which the pairing ends
NOTICE_CHARS = 32 * KIB
NOTICE_VARIABLE_CHARS = 16 * KIB
NTFY_BYTES = 3800  # of 4,096, past which it makes an attachment or refuses
DESKTOP_CHARS = 600
CHAT_NOTICE_CHARS = 2000
CHAT_REPLY_CHARS = 50_000
CHAT_MARKDOWN_MS = 200  # of CPU time to format a reply, within a commit
CHAT_QUOTE_CHARS = 4000
CHAT_REQUEST_CHARS = 16_000  # a longer one cannot be approved in a chat

HISTORY_EVENTS = 5000  # in one page
HISTORY_BYTES = 4 * MIB
TIMELINE_EVENTS = 100_000

SCROLLBACK_LINES = 5000
TERMINAL_CELLS = 500  # on each side
SCREEN_LINES = 2000  # of a screen in colour, with its scrollback
SCREEN_RUNS = 50_000  # past this, its first lines lose their colours
SCREEN_BYTES = 8 * MIB
REPORT_BYTES = MIB  # of a state report or a hook's input
VIEWER_BACKLOG_BYTES = MIB
HELD_NOTES = 10_000  # events that a worker keeps for a supervisor that is away; past this, tool calls go unlogged


def in_units(size: int) -> str:
    if size >= GIB:
        return f"{size // GIB} GiB"
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def check_size(what: str, size: int, limit: int, fix: str) -> None:
    if size > limit:
        raise RoostError("too_large", f"{what} is over the limit of {in_units(limit)}; {fix}")


def check_message_size(size: int) -> None:
    check_size("the message", size, MESSAGE_BYTES, "put it in a file and tell the agent to read that")


def check_message(text: str) -> None:
    check_message_size(len(text.encode(errors="replace")))
    if not text.strip():
        raise RoostError("invalid_input", "the message is empty; say what the agent should do")


def check_attachments(sizes: list[int]) -> None:
    check_size("what is attached", sum(sizes), ATTACHMENT_BYTES, "name the file in the message instead")
    if len(sizes) > ATTACHMENTS:
        raise RoostError("too_large", f"a message may have at most {ATTACHMENTS} attachments; send several")


def check_marks(body: bytes) -> None:
    if len(body) > HTTP_BODY_MARKS and sum(map(body.count, b",[{")) > HTTP_BODY_MARKS:
        raise RoostError(
            "too_large", f"the body is over the limit of {HTTP_BODY_MARKS:,} commas and brackets; send less"
        )


def nests_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(NESTING):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return any(isinstance(item, dict | list) for item in level)
