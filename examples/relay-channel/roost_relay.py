"""A Roost channel for Relay, a minimal chat server."""

from msgspec import Struct

from roost.channels.http import Http
from roost.channels.protocol import ChannelAccess, ChatMessage, DeliveryError, Post, Receiver
from roost.config.outlets import ChannelType

KIND = ChannelType(
    "roost_relay:Relay",
    {"token_env": "RELAY_TOKEN"},  # with no base_url here, the user must give one
    sender_pattern=r"[a-z0-9]{1,30}",
    sender_example='"u1"',
    token_descriptions={"token_env": "Relay's bot token"},
)


class Message(Struct):
    id: str
    user: str
    room: str
    text: str
    direct: bool


class Answer(Struct):
    name: str = ""
    id: str = ""
    messages: list[Message] = []


class Relay:
    def __init__(self, http: Http, access: ChannelAccess) -> None:
        self._http = http
        self._access = access

    def interval(self, chat: str) -> float:
        return 0.1

    async def identify(self) -> str:
        return (await self._call("me")).name

    async def listen(self, receiver: Receiver) -> None:
        mention, wait = f"@{await self.identify()}", 0  # the first poll returns at once, to prove the connection
        while True:
            inbox = await self._call("inbox", wait=wait)
            receiver.connected()
            for message in inbox.messages:
                incoming = ChatMessage(
                    id=message.id,
                    sender=message.user,
                    chat=message.room,
                    thread="",
                    text=message.text.removeprefix(mention).strip(),
                    files=[],
                    replies_to="",
                    addressed=message.direct or message.text.startswith(mention),
                    private=message.direct,
                )
                await receiver.message(incoming)
                await self._call("ack", id=message.id)  # only now is it on Roost's disk
            wait = 15

    async def send(self, chat: str, thread: str, post: Post) -> str:
        # Relay has no buttons, so say what to run instead.
        commands = [f"roost {button} {post.request}" for button in post.buttons]
        text = "\n".join(filter(None, (post.text, post.exact, post.footer, *commands)))
        return (await self._call("send", room=chat, text=text)).id

    async def edit(self, chat: str, reference: str, post: Post) -> None:
        """Relay cannot edit a post."""

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        """Nor can it show typing."""

    async def _call(self, method: str, **fields: object) -> Answer:
        headers = {"Authorization": f"Bearer {self._access.token}"}
        response = await self._http.post(f"{self._access.base_url}/{method}", fields, headers)
        if response.status != 200:
            problem = f"Relay answered {method} with HTTP {response.status}"
            raise DeliveryError(problem, final=response.status == 400, retry_after=response.retry_after)
        return response.read(Answer)
