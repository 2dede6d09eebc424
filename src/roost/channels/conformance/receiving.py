"""The checks of how a channel connects, and of what it receives."""

import re
from functools import partial

from roost.channels.conformance.trial import Check, Trial, expect
from roost.channels.protocol import ButtonPress, DeliveryError, Post
from roost.config.outlets import CHAT_ID

_TEXT = 'é 😀 <b> & *stars* "quotes"\nsecond line'


async def it_identifies_and_connects_with_no_message(trial: Trial) -> None:
    name = await trial.channel.identify()
    expect(isinstance(name, str), "identify must return the bot's name, or an empty string", name)
    await trial.until(lambda: trial.is_connected, "listen to call connected() at once")


async def a_wrong_token_is_an_error_that_posts_wait_out(trial: Trial) -> None:
    if not (access := trial.service.access).token:
        return
    wrong = f"{access.token[:-5]}wrong"
    channel = trial.kind.factory(trial.http, access._replace(token=wrong))
    for call in (channel.identify, partial(channel.send, trial.service.chat, "", Post("Hello"))):
        try:
            result = await call()
        except DeliveryError as error:
            expect(not error.final, "a wrong token must not be final, since posts wait for the right one", error)
            expect(trial.service.access.base_url not in str(error), "an error must not repeat a URL", error)
        else:
            expect(False, "a wrong token must raise DeliveryError", result)


async def a_private_message_arrives_as_it_was_written(trial: Trial) -> None:
    trial.service.write(_TEXT)
    got = await trial.received()
    expect(got.text == _TEXT, "the text must be as the person wrote it", got.text)
    expect((got.sender, got.chat) == (trial.service.user, trial.service.chat), "sender and chat must be ids", got)
    expect(re.fullmatch(trial.kind.traits.sender_pattern, got.sender), "a sender must match sender_pattern", got.sender)
    expect(re.fullmatch(CHAT_ID, got.chat), f"a chat must match {CHAT_ID}", got.chat)
    expect(re.fullmatch(r"[\w.-]*", got.thread, re.ASCII), "a thread has letters, digits, '_', '.' and '-'", got.thread)
    expect(got.private and got.addressed, "a private message must be private and addressed", got)


async def messages_arrive_in_order_and_the_bots_own_do_not(trial: Trial) -> None:
    await trial.until(lambda: trial.is_connected, "listen to call connected() at once")
    await trial.shown(Post("The bot's own"))
    for text in (written := ["same", "same", "last"]):
        trial.service.write(text)
    await trial.received()
    by_id = {message.id: message.text for message in trial.messages}
    expect(list(by_id.values()) == written, "each of the person's messages must come in order, with its own id", by_id)


async def a_message_is_acknowledged_only_once_it_is_kept(trial: Trial) -> None:
    trial.failures_left = 1
    trial.service.write("Do not lose this")
    await trial.received()
    ids = [message.id for message in trial.messages]
    expect(len(ids) > 1, "if the receiver raises, the message must come again", "that it was acknowledged")
    expect(len(set(ids)) == 1, "a message must have the same id each time", ids)


async def in_a_group_only_a_mention_is_addressed(trial: Trial) -> None:
    for mention in (False, True):
        trial.service.write_in_group("hello", mention=mention)
        got = await trial.received()
        expect(not got.private, "a group must not be private, or a pairing code would count there", got)
        expect(got.addressed == mention, "in a group, only a mention is addressed", got)
        expect(got.text == "hello", "the mention must be taken out of the text", got.text)
        expect(re.fullmatch(CHAT_ID, got.chat), f"a chat must match {CHAT_ID}", got.chat)


async def an_attachment_can_be_fetched(trial: Trial) -> None:
    trial.service.attach("notes é.bin", data := bytes(range(256)))
    files = [(file.name, await file.fetch()) for file in (await trial.received()).files]
    expect(files == [("notes é.bin", data)], "a file must keep its name and content", files)


async def a_reply_names_the_post_that_it_quotes(trial: Trial) -> None:
    reference = await trial.channel.send(trial.service.chat, "", Post("Tea or coffee?"))
    trial.service.reply("Tea")
    got = await trial.received()
    expect(got.replies_to == reference, f"replies_to must be {reference!r}, which send returned", got.replies_to)
    expect(got.text == "Tea" and got.quoted in ("", "Tea or coffee?"), "a quotation belongs in quoted", got)


async def a_button_names_its_request(trial: Trial) -> None:
    request = "r_0123456789abcd"
    seen = await trial.shown(Post("May I?", request=request, buttons=("approve", "deny")))
    expect([label.lower() for label in seen.buttons] == ["approve", "deny"], "both buttons must show", seen.buttons)
    trial.service.press("deny")
    await trial.until(lambda: not trial.service.unacknowledged(), "the press to be acknowledged")
    wanted = ButtonPress(trial.service.user, trial.service.chat, request, "deny")
    expect(set(trial.presses) == {wanted}, f"the press must arrive as {wanted}", trial.presses)


RECEIVING = (
    Check(it_identifies_and_connects_with_no_message),
    Check(a_wrong_token_is_an_error_that_posts_wait_out),
    Check(a_private_message_arrives_as_it_was_written),
    Check(messages_arrive_in_order_and_the_bots_own_do_not),
    Check(a_message_is_acknowledged_only_once_it_is_kept),
    Check(in_a_group_only_a_mention_is_addressed, "groups"),
    Check(an_attachment_can_be_fetched, "attachments"),
    Check(a_reply_names_the_post_that_it_quotes, "quotes"),
    Check(a_button_names_its_request, "buttons"),
)
