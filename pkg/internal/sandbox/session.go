package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const cleanUpTimeout = 20 * time.Second

// Session is a session in a sandbox. It plays one turn at a time.
type Session struct {
	*Sandbox
	ref session.Ref
	// frontTools is the hash of the tools that a front end brought.
	frontTools string
	metadata   event.Metadata
	// generation is the first provider session that End may not have seen, and deleted the set of their checkpoints.
	generation int
	deleted    map[string]bool
}

// OpenSession opens a session. frontTools names the tools that a front end brought to it, whose schemas are not known.
func (s *Sandbox) OpenSession(
	ctx context.Context, id string, opened event.SessionOpened, frontTools []string,
) (*Session, error) {
	var tools []config.Tool
	for _, name := range frontTools {
		if tool, err := config.FrontTool(config.ToolSpec{Name: name}); err == nil {
			tools = append(tools, tool)
		}
	}
	hash, err := s.runtime.Agents.StoreFrontTools(ctx, tools)
	if err != nil {
		return nil, err
	}
	if ids.Check("id", id) != nil {
		id = ids.Digest(id)
	}
	ref := session.Ref{Tenant: s.options.Tenant, ID: id}
	opened.Workspace = event.Workspace{}
	_, err = s.runtime.Engine.Apply(
		ctx,
		ref,
		session.Open{Agent: opened.Agent, User: opened.User, Details: opened.Details},
	)
	return &Session{Sandbox: s, ref: ref, frontTools: hash, metadata: opened.Metadata, deleted: map[string]bool{}}, err
}

// Reset replaces the session's conversation and its metadata.
func (s *Session) Reset(ctx context.Context, conversation []event.Entry, metadata event.Metadata) error {
	writer := s.runtime.Engine.Writer(s.ref)
	head, err := writer.Apply(ctx, session.EditHistory{Key: rand.Text()})
	if err == nil && len(conversation) > 0 {
		head, err = writer.Apply(ctx, session.EditHistory{Key: rand.Text(), Add: conversation})
	}
	if err != nil {
		return err
	}
	return s.setMetadata(ctx, head, metadata)
}

func (s *Session) setMetadata(ctx context.Context, head session.Head, metadata event.Metadata) error {
	_, err := s.runtime.Engine.Apply(ctx, s.ref, session.Update{
		SessionUpdated: event.SessionUpdated{Metadata: metadata},
		Before:         s.metadata, UpdatedSeq: head.UpdatedSeq, Incarnation: head.Incarnation,
	})
	s.metadata = metadata
	return err
}

// End deletes the session's conversations at a provider that keeps them. The sandbox will be gone before a job could.
func (s *Session) End(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	head, err := s.runtime.Engine.Ledger.Head(ctx, s.ref)
	for ; err == nil && s.generation <= head.Generations; s.generation++ {
		var job *session.Job
		job, err = s.runtime.Engine.Ledger.Job(ctx, head, session.RetireJobID(s.generation))
		if job != nil {
			err = s.deleteAtProvider(ctx, job.Pin, job.Checkpoint)
		}
	}
	// The present one may yet be retired.
	s.generation = head.Generations
	if err != nil {
		return err
	}
	return s.deleteAtProvider(ctx, head.Binding.Pin, head.Binding.Checkpoint)
}

func (s *Session) deleteAtProvider(ctx context.Context, pin string, checkpoint json.RawMessage) error {
	if checkpoint == nil || s.deleted[string(checkpoint)] {
		return nil
	}
	agent, err := s.runtime.Agents.Pinned(ctx, pin)
	if err != nil || agents.ModeOf(agent.Provider) != session.Hosted {
		return err
	}
	driver, err := s.connect.Hosted(ctx, agent.Provider)
	if err != nil {
		return err
	}
	s.deleted[string(checkpoint)] = true
	// If halting matters and fails, so does the delete.
	_, _ = driver.Halt(ctx, checkpoint)
	return driver.Delete(ctx, checkpoint)
}
