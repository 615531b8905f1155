"""Every decision about the models that the schemas leave open. The rest is derived."""

# A v2 definition is merged into the v1 class of its name, unless it is listed in one of these two.
# The shapes clash, so v2 gets a class of its own, with the suffix V2.
OWN_CLASS_IN_V2 = {
    "AgentCapabilities",
    "ClientCapabilities",
    "Diff",
    "InitializeProxyRequest",
    "InitializeProxyResponse",
    "InitializeRequest",
    "InitializeResponse",
    "McpCapabilities",
    "PromptCapabilities",
    "PromptResponse",
    "RequestPermissionRequest",
    "SessionCapabilities",
}
# v1's definition serves both. Where spellings differ, the v2 dialect rewrites the payload first.
V1_SERVES_V2 = {
    "AuthMethodAgent",
    "AuthMethodTerminal",
    "AvailableCommand",
    "ElicitationContentValue",
    "SessionConfigBoolean",
    "SessionConfigSelect",
    "SessionConfigSelectGroup",
    "UsageUpdate",
}
# v2 creates a tool call with its first update, which a program sees as a ToolCall.
GAINS_FIELDS_OF = {"ToolCall": "ToolCallUpdate"}

# Real agents send token usage without opting in to the unstable schema.
TAKEN_FROM_UNSTABLE = {"IdleStateUpdate", "PromptResponse", "Usage"}

# An absent field keeps the old value, and null clears it.
PATCHES = {
    "AgentMessage",
    "AgentThought",
    "CompactionUpdate",
    "CursorUpdate",
    "SessionInfoUpdate",
    "SessionMessage",
    "SubagentUpdate",
    "TerminalUpdate",
    "UserMessage",
}

# Unions that read better as one class, each with the enum that collects its tag's values.
FLATTENED = {
    "ElicitationFormMode": None,
    "ElicitationUrlMode": None,
    "IdleStateUpdate": "StopReason",
    "InitialSessionConfigOption": "SessionConfigValueType",
    "MessageMcpResponse": None,
    "SetSessionConfigOptionRequest": "SessionConfigValueType",
}

# Unions of plain types that get no name, because null belongs to them in one version only.
INLINED = {"RequestId"}

# Names for the branches of a union that have no definition to themselves; {} is the tag.
BRANCH_NAMES = {
    "CreateElicitationResponse": "Elicitation{}Action",
    "CursorAnchor": "Cursor{}Anchor",
    "DiffChange": "Diff{}Change",
    "RequestPermissionOutcome": "{}PermissionOutcome",
    "SessionUpdate": "{}",
}

# Defaults that the specification gives only in prose.
DEFAULTS = {("ToolCall", "kind"): "other", ("ToolCall", "status"): "pending"}

# Left out of repr, since they may hold credentials.
SECRETS = {("EnvVariable", "value"), ("HttpHeader", "value"), ("SetProviderRequest", "headers")}

# Touching a name builds its whole module, so what every start-up needs is kept apart from the
# rest. The first pattern that matches a whole name wins.
TOPICS = {
    "text": "TextContent|AgentMessageChunk",
    "updates": "SessionUpdate",
    "notifications": "(Update)?SessionNotification",
    "initialize_v2": "(Initialize.*|.*Capabilities)V2|(ClientAuth|TerminalAuth)Capabilities"
    "|(Prompt(Image|Audio|EmbeddedContext)|Mcp(Stdio|Http))Capabilities",
    "initialize": "InitializeResponse|Implementation"
    "|(Agent|AgentAuth|Prompt|Mcp|Session)Capabilities",
    "item_capabilities": "(ToolCall|Terminal|SubagentSession|SessionCancel).*Capabilities",
    "agent_capabilities": "(Session(?!ConfigOptions)|AuthStatus|Logout).*Capabilities",
    "client_capabilities": "InitializeRequest|.*Capabilities",
    "new_session": "NewSessionResponse",
    "stop": "PromptResponse|StopReason",
    "usage": "Usage.*|Cost",
    "permissions": ".*Permission.*",
    "auth_methods": "AuthMethod.*",
    "auth": ".*Auth.*|Logout.*",
    "files": ".*TextFile.*",
    "terminal_calls": ".*Terminal.*(Request|Response)",
    "elicitation": ".*(Elicitation|PropertySchema|MultiSelect).*|EnumOption|StringFormat",
    "state": ".*StateUpdate|Background.*|Error",
    "diffs": "Diff.+",
    "tool_content": "ToolCallContent.*|Terminal|SessionReference",
    "tools": "ToolCall.*|ToolKind|Content|Diff",
    "terminals": "Terminal.*",
    "plans": "Plan|PlanEntry.*",
    "plan_updates": "Plan.*",
    "commands": ".*Command.*",
    "modes": "SessionMode.*|CurrentModeUpdate",
    "config": "SessionConfig.*|ConfigOptionUpdate",
    "mcp": ".*Mcp.*|HttpHeader|EnvVariable",
    "subagents": "Subagent.*|SessionMessage.*",
    "chunks": "AgentThoughtChunk|UserMessageChunk",
    "messages": "(User|Agent)(Message|Thought).*",
    "events": "Notice.*|Compaction.*|SessionInfoUpdate|ReplayComplete",
    "content": "(Image|Audio)Content|.*Resource.*|ContentBlock|Annotations|Role|Icon.*|Skill.*",
    "cursors": "Cursor.*",
    "providers": ".*Provider.*|LlmProtocol",
    "quota": "Quota.*",
    "proxy": ".*Proxy.*",
    "prompts": "(System)?Prompt.*|Cancel.*",
    "sessions": ".*Session.*|ReplayFrom.*",
    "other": ".*",
}
