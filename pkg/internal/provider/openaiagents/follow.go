package openaiagents

import (
	"cmp"
	"context"
	"hash/maphash"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

type (
	wireEvent   = openai.AgentSessionEventUnion
	eventStream = provider.EventStream[wireEvent]
	connection  = provider.Connection[wireEvent]
)

// recentEvents is how far back a repeated event is recognised. An older repeat can spoil only a preview.
const recentEvents = 4096

func (r *run) attach(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, provider.ReadTimeout)
	defer cancel()
	return provider.Open(ctx, r.Account, func(ctx context.Context) eventStream {
		return r.sessions.Events.StreamStreaming(ctx, r.at.Session)
	})
}

// follow acts on live events until the run stops.
func (r *run) follow(ctx context.Context, c *connection) error {
	// An id from the SDK would keep the whole of its event in memory, so this has hashes.
	seen, _ := lru.New[uint64, struct{}](recentEvents)
	seed := maphash.MakeSeed()
	quiet := time.NewTimer(provider.QuietPeriod)
	defer quiet.Stop()
	for !r.stopped() {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-quiet.C:
			// A 202 does not mean that OpenAI has kept a result, so any that it still requires is sent again.
			clear(r.delivered)
			err = r.catchUp(ctx)
			quiet.Reset(provider.QuietPeriod)
		case e, open := <-c.Events:
			if !open {
				return c.Broken()
			}
			isRepeat, _ := seen.ContainsOrAdd(maphash.String(seed, e.EventID), struct{}{})
			if isRepeat && e.EventID != "" {
				continue
			}
			err = r.handle(ctx, e)
			if r.isOurs(e) {
				quiet.Reset(provider.QuietPeriod)
			}
		}
		if err := cmp.Or(err, r.pieces.Err(), r.finished.Err()); err != nil {
			return err
		}
	}
	return nil
}

// isOurs leaves out the events of subagents, which run in turns of their own.
func (r *run) isOurs(e wireEvent) bool {
	return r.at.Turn != "" && e.TurnID == r.at.Turn
}

// handle acts on one live event. It ignores the types that it does not name. One of those is error, since the event
// of a failed turn or session always follows it.
func (r *run) handle(ctx context.Context, e wireEvent) error {
	switch kind := strings.TrimPrefix(e.Type, "agent.session."); {
	case kind == "turn.created" && r.at.Turn == "" && e.Turn.SubagentID == "" && e.Turn.ID != r.at.Prior:
		defer r.stageCheckpoint()
		return provider.AdoptID(&r.at.Turn, e.Turn.ID)
	case kind == "requires_action" && r.at.Turn != "":
		return r.requestCalls(&e.Session)
	case kind == "requires_action", kind == "idle", kind == "failed":
		return r.catchUp(ctx)
	case !r.isOurs(e):
	case kind == "turn.content_part.added" && e.ContentIndex == 0:
		r.previewable[strings.Clone(e.ItemID)] = true
		r.pieces.AddItem(len(e.ItemID))
	case kind == "turn.output_text.delta" && r.previewable[e.ItemID]:
		r.pieces.Add(len(e.Delta))
		r.host.Delta(strings.Clone(e.ItemID), e.Delta)
	case strings.HasSuffix(kind, ".delta"):
		r.pieces.Add(len(e.Delta))
	case kind == "turn.item.done":
		done := parseItem(e.JSON.Item.Raw())
		if payload := done.payload(); payload != nil {
			r.streamed = append(r.streamed, done)
			r.finished.AddItem(done.bytes)
			r.host.Emit(payload)
			return r.host.Commit()
		}
	case kind == "turn.completed", kind == "turn.failed", kind == "turn.cancelled":
		if tokens(e.Turn.Usage) == nil {
			e.Turn.Usage = e.Usage
		}
		return r.finish(ctx, &e.Turn)
	}
	return nil
}
