package openaiagents

import (
	"context"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file reads what OpenAI has saved.

const (
	pageSize = 100
	// smallPageSize fits the response limit even if every item is as large as one can be.
	smallPageSize = 4
	maxItemPages  = 500
	// maxSearchPages bounds the search for a session or a turn.
	maxSearchPages = 10
	// clockSlack covers the time between our intent and its SendBy, and OpenAI's clock differing from ours.
	clockSlack = 2 * time.Minute
)

var readTimeout = option.WithRequestTimeout(provider.ReadTimeout)

func ended(turn *openai.Turn) bool {
	return turn.Status == openai.TurnStatusCompleted || turn.Status == openai.TurnStatusFailed ||
		turn.Status == openai.TurnStatusCancelled
}

func (d *Driver) getSession(ctx context.Context, at *checkpoint) (*openai.AgentSession, error) {
	saved, err := d.sessions.Get(ctx, at.Session, readTimeout)
	return saved, d.Explain(err)
}

// findSession looks for the session of a create request whose response was lost, and puts it in the checkpoint.
func (d *Driver) findSession(ctx context.Context, at *checkpoint) error {
	if at.Session != "" || !at.Tried() {
		return nil
	}
	// The filtered listing works in a project of any size, but may lag. The plain one is up to date, but may be too long.
	for _, filter := range []*map[string]string{{provider.CreateKeyName: at.CreateKey}, nil} {
		params := openai.BetaAgentSessionListParams{Metadata: filter, Limit: openai.Int(pageSize)}
		for range maxSearchPages {
			page, err := d.sessions.List(ctx, params, readTimeout)
			if err != nil {
				return d.Explain(err)
			}
			for _, candidate := range page.Data {
				if candidate.Metadata[provider.CreateKeyName] == at.CreateKey {
					at.Accepted = true
					return provider.AdoptID(&at.Session, candidate.ID)
				}
			}
			last := len(page.Data) - 1
			if !page.HasMore || last < 0 || page.Data[last].CreatedAt < at.SendBy.Add(-clockSlack).Unix() {
				break
			}
			params.After = openai.String(page.Data[last].ID)
		}
	}
	return nil
}

// findTurn reads the turn that our input started, or nil if none has appeared. Only we write to the session, so it is
// the first turn after Prior that is not a subagent's.
func (d *Driver) findTurn(ctx context.Context, at *checkpoint) (*openai.Turn, error) {
	if err := d.findSession(ctx, at); err != nil || at.Session == "" {
		return nil, err
	}
	if at.Turn != "" {
		turn, err := d.sessions.Turns.Get(ctx, at.Session, at.Turn, readTimeout)
		return turn, d.Explain(err)
	}
	turn, err := d.firstRootTurn(ctx, at.Session, openai.BetaAgentSessionTurnListParamsOrderAsc, at.Prior)
	if turn == nil {
		return nil, err
	}
	return turn, provider.AdoptID(&at.Turn, turn.ID)
}

func (d *Driver) firstRootTurn(
	ctx context.Context,
	sessionID string,
	order openai.BetaAgentSessionTurnListParamsOrder,
	after string,
) (*openai.Turn, error) {
	for range maxSearchPages {
		page, err := d.sessions.Turns.List(
			ctx,
			sessionID,
			openai.BetaAgentSessionTurnListParams{Order: order, After: optional(after)},
			readTimeout,
		)
		if err != nil {
			return nil, d.Explain(err)
		}
		for _, turn := range page.Data {
			after = turn.ID
			if turn.SubagentID == "" {
				return &turn, nil
			}
		}
		if !page.HasMore {
			return nil, nil
		}
	}
	return nil, d.Endless("turns", maxSearchPages)
}

// eachItem visits the turn's saved items in order. Unfinished ones are not listed.
func (d *Driver) eachItem(ctx context.Context, at *checkpoint, visit func(item)) error {
	params := openai.BetaAgentSessionTurnItemListParams{
		Order: openai.BetaAgentSessionTurnItemListParamsOrderAsc,
		Limit: openai.Int(pageSize),
	}
	for range maxItemPages {
		page, err := d.sessions.Turns.Items.List(ctx, at.Session, at.Turn, params, readTimeout)
		err = d.Explain(err)
		if provider.Details(err).TooLarge && params.Limit.Value > smallPageSize {
			params.Limit = openai.Int(smallPageSize)
			continue
		}
		if err != nil {
			return err
		}
		for _, saved := range page.Data {
			visit(parseItem(saved.RawJSON()))
		}
		if !page.HasMore {
			return nil
		}
		// last_id is a cursor of its own, and need not be the last item's id.
		if page.LastID == "" || page.LastID == params.After.Value {
			break
		}
		params.After = openai.String(page.LastID)
	}
	return d.Endless("items", maxItemPages)
}

func optional(value string) param.Opt[string] {
	if value == "" {
		return param.Opt[string]{}
	}
	return openai.String(value)
}
