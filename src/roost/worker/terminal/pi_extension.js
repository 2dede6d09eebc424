// Loaded into pi for one launch. It points it at the gateway, and tells Roost about turns as Claude Code's hooks do.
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

export default function (pi) {
  for (const [name, baseUrl] of Object.entries(JSON.parse(process.env.ROOST_BASE_URLS ?? "{}"))) {
    pi.registerProvider(name, { baseUrl });
  }
  const inputs = new Map();
  pi.on("agent_start", (_, context) => {
    tell({ hook_event_name: "UserPromptSubmit", session_id: context.sessionManager.getSessionId() });
  });
  pi.on("tool_execution_start", ({ toolCallId, args }) => void inputs.set(toolCallId, args));
  pi.on("tool_execution_end", ({ toolCallId, toolName, isError }) => {
    tell({ hook_event_name: isError ? "PostToolUseFailure" : "PostToolUse", tool_name: toolName, tool_input: inputs.get(toolCallId) });
    inputs.delete(toolCallId);
  });
  pi.on("agent_end", ({ messages }) => {
    const replies = messages.filter((message) => message.role === "assistant");
    const last = replies.at(-1) ?? {};
    const counts = ({ input = 0, output = 0, cacheRead = 0, cacheWrite = 0 } = {}) => [input + cacheRead + cacheWrite, output, cacheRead, cacheWrite];
    const end = { stop: "Stop", aborted: "Interrupt" }[last.stopReason] ?? "StopFailure";
    tell({
      hook_event_name: end,
      error: last.errorMessage ?? `the reply ended, reason: ${last.stopReason === "length" ? "max_output_tokens" : last.stopReason}`,
      [end === "StopFailure" ? "partial_reply" : "last_assistant_message"]: (last.content ?? []).map((part) => part.text ?? "").join(""),
      usage: Object.fromEntries(replies.map((reply, index) => [`${reply.timestamp}.${index}`, counts(reply.usage)])),
      models: Object.fromEntries(replies.map((reply, index) => [`${reply.timestamp}.${index}`, reply.model])),
    });
  });
}
