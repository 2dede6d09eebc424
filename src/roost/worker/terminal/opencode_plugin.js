// Loaded into OpenCode for one launch. It tells Roost about turns, in the words of Claude Code's hooks.
import { connect } from "node:net";

let sending = Promise.resolve();
function tell(hook) {
  const send = (done) => {
    const socket = connect(process.env.ROOST_AGENT_SOCKET).on("error", done).on("close", done);
    socket.setTimeout(1000, () => socket.destroy());
    socket.resume().end(JSON.stringify({ hook })); // an unread answer would keep it open
  };
  sending = sending.then(() => new Promise(send));
}

export const Roost = async () => {
  const children = new Set();
  const assistant = new Set();
  let turn = null;
  return {
    "chat.message": async ({ sessionID }) => {
      if (children.has(sessionID)) return;
      turn = { session_id: sessionID, reply: "", usage: {}, models: {}, end: "Stop" };
      tell({ hook_event_name: "UserPromptSubmit", session_id: sessionID });
    },
    "tool.execute.after": async ({ tool, args }, { metadata }) => {
      tell({ hook_event_name: "PostToolUse", tool_name: tool, tool_input: args, tool_response: { exit_code: metadata?.exit } });
    },
    event: async ({ event: { type, properties: it } }) => {
      if (type === "session.created" && it.info?.parentID) children.add(it.info.id);
      if (type === "permission.asked") tell({ hook_event_name: "PermissionRequest", tool_name: it.permission, tool_input: it.metadata });
      if (!turn) return;
      if (type === "message.updated" && it.info.role === "assistant" && it.info.tokens) {
        const { input, output, cache } = it.info.tokens;
        if (it.info.sessionID === turn.session_id) assistant.add(it.info.id);
        turn.usage[it.info.id] = [input + cache.read + cache.write, output, cache.read, cache.write];
        turn.models[it.info.id] = it.info.modelID;
      }
      if (type === "message.part.updated" && it.part.type === "text" && assistant.has(it.part.messageID)) turn.reply = it.part.text;
      if (it.sessionID !== turn.session_id) return;
      if (type === "permission.replied" && (it.reply ?? it.response) === "reject") turn.end = "Interrupt";
      if (type === "question.rejected") turn.end = "Interrupt";
      if (type === "session.error") {
        turn.end = it.error?.name === "MessageAbortedError" ? "Interrupt" : "StopFailure";
        const { message = it.error?.name, statusCode } = it.error?.data ?? {};
        turn.error = statusCode ? `status ${statusCode}: ${message}` : message;
      }
      if (type === "session.idle") {
        const { end, reply, ...rest } = turn;
        tell({ hook_event_name: end, [end === "StopFailure" ? "partial_reply" : "last_assistant_message"]: reply, ...rest });
        turn = null;
        assistant.clear();
      }
    },
  };
};
