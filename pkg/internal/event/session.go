package event

import "encoding/json"

// Metadata is the caller's own data. Turnbook reads only what it puts there for a front end.
type Metadata map[string]json.RawMessage

// OrEmpty is for responses, which show missing metadata as an empty object.
func (m Metadata) OrEmpty() Metadata {
	if m == nil {
		return Metadata{}
	}
	return m
}

// PermissionPolicy answers a session's approvals in place of a person. It is empty if a person is asked.
type PermissionPolicy string

// The policies.
const (
	AskPerson PermissionPolicy = "ask"
	AllowAll  PermissionPolicy = "allow_all"
	RejectAll PermissionPolicy = "reject_all"
)

// Workspace is what a session asks of an ACP agent, within what the operator allows.
type Workspace struct {
	Cwd                   string   `json:"cwd,omitempty" maxLength:"4096" doc:"For an ACP agent: where it works. The default is a scratch directory."`
	AdditionalDirectories []string `json:"additional_directories,omitempty" maxItems:"20" doc:"For an ACP agent that takes them."`
	MCPServers            []string `json:"mcp_servers,omitempty" maxItems:"20" doc:"For an ACP agent: servers of the config, whose tools are added to its own."`
}

// Empty reports whether a session asks for nothing.
func (w Workspace) Empty() bool {
	return w.Cwd == "" && len(w.AdditionalDirectories)+len(w.MCPServers) == 0
}

// Details are a session's options that only readers and the provider need.
type Details struct {
	Title            string           `json:"title,omitempty" maxLength:"512"`
	Instructions     string           `json:"instructions,omitempty" maxLength:"65536" doc:"Appended to the agent's instructions."`
	Metadata         Metadata         `json:"metadata,omitempty"`
	PermissionPolicy PermissionPolicy `json:"permission_policy,omitempty" enum:"ask,reject_all,allow_all" doc:"Answers what would otherwise wait for an approval. It never overrides a deny."`
	Workspace
}

// SessionOpened is every session's first event.
type SessionOpened struct {
	Agent    string `json:"agent"`
	User     string `json:"user,omitempty"`
	ParentID string `json:"parent_id,omitempty" doc:"The session whose call this one answers."`
	Details
}

func (SessionOpened) EventType() string { return "session.opened" }

// SessionUpdated holds a session's whole title and metadata, after a change to either.
type SessionUpdated struct {
	Title    string   `json:"title"`
	Metadata Metadata `json:"metadata"`
}

func (SessionUpdated) EventType() string { return "session.updated" }
