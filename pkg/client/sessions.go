package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// SessionOptions open a session. Only Agent is required.
type SessionOptions struct {
	ID           string         `json:"id"`
	Agent        string         `json:"agent"`
	User         string         `json:"user,omitempty"`
	Title        string         `json:"title,omitempty"`
	Instructions string         `json:"instructions,omitempty"`
	Metadata     map[string]any `json:"metadata,omitempty"`
	// PermissionPolicy is ask, reject_all or allow_all.
	PermissionPolicy string `json:"permission_policy,omitempty"`
	// These three are for an ACP agent.
	Cwd                   string   `json:"cwd,omitempty"`
	AdditionalDirectories []string `json:"additional_directories,omitempty"`
	MCPServers            []string `json:"mcp_servers,omitempty"`
}

// Session is a conversation with one agent.
type Session struct {
	SessionOptions
	// ParentID is set for a child session.
	ParentID string `json:"parent_id,omitempty"`
	// Status is Idle, Running or Waiting.
	Status Status `json:"status"`
	// Remembered has the decisions that stand for a tool's later approvals, by its name.
	Remembered map[string]string `json:"remembered"`
	LastSeq    int64             `json:"last_seq"`
	Usage      Usage             `json:"usage"`
	CreatedAt  time.Time         `json:"created_at"`
	UpdatedAt  time.Time         `json:"updated_at"`
}

// DeletedSession is what is left of a session.
type DeletedSession struct {
	ID        string    `json:"id"`
	DeletedAt time.Time `json:"deleted_at"`
	// Purged means that its content is gone, and its id is free.
	Purged bool  `json:"purged"`
	Usage  Usage `json:"usage"`
}

// Agent is the part of an agent's definition that a caller needs.
type Agent struct {
	Name     string   `json:"name"`
	Provider string   `json:"provider"`
	Model    string   `json:"model"`
	Tools    []string `json:"tools"`
}

func sessionPath(sessionID string, below ...string) string {
	path := "/v1/sessions/" + url.PathEscape(sessionID)
	for _, part := range below {
		path += "/" + url.PathEscape(part)
	}
	return path
}

// OpenSession opens a session, or returns it if it is open with the same options. Without an ID, it makes one up.
func (c *Client) OpenSession(ctx context.Context, options SessionOptions) (Session, error) {
	options.ID = cmp.Or(options.ID, "sess_"+strings.ToLower(rand.Text()))
	return fetch[Session](ctx, c, request{method: http.MethodPost, path: "/v1/sessions", body: options})
}

// Session reads a session.
func (c *Client) Session(ctx context.Context, id string) (Session, error) {
	return fetch[Session](ctx, c, request{path: sessionPath(id)})
}

// Sessions lists an end user's sessions, or with "" everyone's, newest first.
func (c *Client) Sessions(ctx context.Context, user string) iter.Seq2[Session, error] {
	return c.FindSessions(ctx, SessionFilter{User: user})
}

// SessionFilter says which sessions are wanted. A field that is not set leaves none out.
type SessionFilter struct {
	User, Agent string
	// Status is Idle, Running or Waiting.
	Status Status
	// From and To bound when a session was opened. To is left out.
	From, To time.Time
	// Metadata has each value as text, so "1042" also finds the number.
	Metadata map[string]string
}

// FindSessions lists the sessions that a filter wants, newest first.
func (c *Client) FindSessions(ctx context.Context, f SessionFilter) iter.Seq2[Session, error] {
	parameters := periodQuery(f.From, f.To, "user", f.User, "agent", f.Agent, "status", string(f.Status), "limit", "100")
	for key, value := range f.Metadata {
		parameters.Set("metadata."+key, value)
	}
	return list[Session](ctx, c, "/v1/sessions", parameters, "cursor")
}

// SessionPatch changes a session. What is not set stays as it is.
type SessionPatch struct {
	Title *string `json:"title,omitempty"`
	// Metadata is merged key by key, and nil removes a key.
	Metadata map[string]any `json:"metadata,omitempty"`
}

// UpdateSession changes a session's title or metadata.
func (c *Client) UpdateSession(ctx context.Context, id string, patch SessionPatch) (Session, error) {
	return fetch[Session](ctx, c, request{method: http.MethodPatch, path: sessionPath(id), body: patch})
}

// EraseUser has an end user's sessions purged, and their id taken out of the bill. Repeat it until it reports true.
func (c *Client) EraseUser(ctx context.Context, user string) (purged bool, _ error) {
	r := request{method: http.MethodDelete, path: "/v1/users/" + url.PathEscape(user)}
	erased, err := fetch[struct{ Purged bool }](ctx, c, r)
	return erased.Purged, err
}

// Children lists the sessions of the agents that a session's turns have called, oldest first.
func (c *Client) Children(ctx context.Context, sessionID string) iter.Seq2[ChildSession, error] {
	return func(yield func(ChildSession, error) bool) {
		for turn, err := range list[Turn](ctx, c, sessionPath(sessionID, "turns"), query("limit", "100"), "cursor") {
			if err != nil {
				yield(ChildSession{}, err)
			}
			for _, child := range turn.Children {
				if !yield(child, nil) {
					return
				}
			}
		}
	}
}

// DeleteSession cancels a session's turns and has its content purged.
func (c *Client) DeleteSession(ctx context.Context, id string) (DeletedSession, error) {
	return fetch[DeletedSession](ctx, c, request{method: http.MethodDelete, path: sessionPath(id)})
}

// Export writes a session's ledger as JSON Lines.
func (c *Client) Export(ctx context.Context, sessionID string, out io.Writer) error {
	return c.copy(ctx, request{path: sessionPath(sessionID, "export")}, out)
}

// Agents lists the agents that the tenant may use, by name.
func (c *Client) Agents(ctx context.Context) iter.Seq2[Agent, error] {
	return list[Agent](ctx, c, "/v1/agents", query("limit", "100"), "cursor")
}
