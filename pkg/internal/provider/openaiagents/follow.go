package openaiagents

import (
	"context"
	"strings"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	attachTimeout = 30 * time.Second
	// quietPeriod is how long the stream may say nothing of our turn before the saved state is read instead.
	quietPeriod = 15 * time.Second
)

type eventStream = ssestream.Stream[openai.AgentSessionEventUnion]

// connection is an open event stream.
type connection struct {
	events chan openai.AgentSessionEventUnion
	// err is set before events is closed.
	err    error
	cancel context.CancelFunc

	seen map[string]bool
	// previewable holds the messages whose first part began on this connection, so that no delta of theirs was missed.
	previewable map[string]bool
}

func (c *connection) close() {
	c.cancel()
	for range c.events { //nolint:revive // Draining waits for the reader to end.
	}
}

// connect opens a stream, which then outlives ctx until it is closed.
func (r *run) connect(ctx context.Context, open func(context.Context) *eventStream) (*connection, error) {
	if err := ctx.Err(); err != nil {
		return nil, r.explain(err)
	}
	streaming, cancel := context.WithCancel(context.WithoutCancel(ctx))
	opened := context.AfterFunc(ctx, cancel)
	stream := open(streaming)
	opened()
	if err := stream.Err(); err != nil {
		cancel()
		return nil, r.explain(err)
	}
	c := &connection{events: make(chan openai.AgentSessionEventUnion), cancel: cancel, seen: map[string]bool{}, previewable: map[string]bool{}}
	go func() {
		defer close(c.events)
		for stream.Next() {
			c.events <- stream.Current()
		}
		c.err = stream.Err()
	}()
	return c, nil
}

func (r *run) attach(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	return r.connect(ctx, func(ctx context.Context) *eventStream { return r.sessions.Events.StreamStreaming(ctx, r.at.Session) })
}

func (r *run) disconnected(c *connection) error {
	if c.err != nil {
		return provider.Passing("OpenAI's event stream broke: " + r.scrub(c.err.Error()))
	}
	return provider.Passing("OpenAI's event stream ended early")
}

// follow acts on live events until the run stops.
func (r *run) follow(ctx context.Context, c *connection) error {
	quiet := time.NewTimer(quietPeriod)
	defer quiet.Stop()
	for !r.stopped() {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-quiet.C:
			err = r.catchUp(ctx)
			quiet.Reset(quietPeriod)
		case event, open := <-c.events:
			if !open {
				return r.disconnected(c)
			}
			if event.EventID != "" && c.seen[event.EventID] {
				continue
			}
			c.seen[event.EventID] = true
			if err = r.handle(ctx, c, event); r.isOurs(event) {
				quiet.Reset(quietPeriod)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isOurs leaves out the events of subagents, which run in turns of their own.
func (r *run) isOurs(event openai.AgentSessionEventUnion) bool {
	return r.at.Turn != "" && event.TurnID == r.at.Turn
}

// handle ignores every type of event that it does not name. That includes error, which a failed turn or session follows.
func (r *run) handle(ctx context.Context, c *connection, event openai.AgentSessionEventUnion) error {
	switch kind := strings.TrimPrefix(event.Type, "agent.session."); {
	case kind == "turn.created" && r.at.Turn == "" && event.Turn.SubagentID == "" && event.Turn.ID != r.at.Prior:
		defer r.note()
		return adoptID(&r.at.Turn, event.Turn.ID)
	case kind == "requires_action" && r.at.Turn != "":
		r.requestCalls(&event.Session)
	case kind == "requires_action", kind == "idle", kind == "failed":
		return r.catchUp(ctx)
	case !r.isOurs(event):
	case kind == "turn.content_part.added" && event.ContentIndex == 0:
		c.previewable[event.ItemID] = true
	case kind == "turn.output_text.delta" && c.previewable[event.ItemID]:
		r.host.Delta(event.ItemID, event.Delta)
	case kind == "turn.item.done":
		done := parseItem(event.JSON.Item.Raw())
		if said := done.said(); said != nil {
			r.streamed = append(r.streamed, done)
			r.host.Say(said)
			return r.host.Commit()
		}
	case kind == "turn.completed", kind == "turn.failed", kind == "turn.cancelled":
		if tokens(event.Turn.Usage) == nil {
			event.Turn.Usage = event.Usage
		}
		return r.finish(ctx, &event.Turn)
	}
	return nil
}
