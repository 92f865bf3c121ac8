// Package replay plays past sessions in a sandbox, under another config, and says what changes.
//
// Each turn starts from the conversation as it really was, so one change does not make every later turn differ.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shopspring/decimal"
	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
)

// Options say how to replay. With IsScripted, the model's past calls go through the gate again, and no model is called.
type Options struct {
	sandbox.Options
	// Agent, if set, takes the place of each session's own.
	Agent string
	// MaxCost, if set, is the cost at which no more turns are started.
	MaxCost  *decimal.Decimal
	Parallel int
	// Progress is called after each turn, never twice at once.
	Progress func(Totals)
}

// pastSession is a session that is being replayed.
type pastSession struct {
	*recording.Session
	copy   *sandbox.Session
	config *config.Config
	// previous is closed once the last of its turns to be started has ended.
	previous chan struct{}
}

type pastTurn struct {
	*recording.Turn
	session *pastSession
	// earlier has a channel for each turn before it that may still be in play, which is closed once that has ended.
	earlier []chan struct{}
}

func (t pastTurn) awaitEarlierTurns() {
	for _, ended := range t.earlier {
		<-ended
	}
}

func hasEnded(ended chan struct{}) bool {
	select {
	case <-ended:
		return true
	default:
		return false
	}
}

type replayer struct {
	Options
	sandbox *sandbox.Sandbox
	// played is the set of the ids of the past calls that have come to the gate.
	played sync.Map
	mu     sync.Mutex
	totals Totals
}

// Run replays the sessions' turns, in the order in which they first started.
func Run(ctx context.Context, sessions []*recording.Session, options Options) (_ *Report, err error) {
	if err := options.check(sessions); err != nil {
		return nil, err
	}
	r := &replayer{Options: options}
	r.sandbox, err = sandbox.Open(ctx, options.Options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.sandbox.Close()) }()
	var turns []pastTurn
	for _, recorded := range distinct(sessions) {
		past, err := r.open(ctx, recorded)
		if err != nil {
			return nil, fmt.Errorf("session %s: %w", recorded.ID, err)
		}
		for _, turn := range recorded.Turns {
			turns = append(turns, pastTurn{Turn: turn, session: past})
		}
	}
	slices.SortStableFunc(turns, func(a, b pastTurn) int { return a.StartedAt.Compare(b.StartedAt) })
	r.totals.Turns = len(turns)
	reports, err := r.playAll(ctx, turns)
	return &Report{Totals: r.totals, Turns: reports, Children: childrenLeftOut(sessions)}, err
}

func childrenLeftOut(sessions []*recording.Session) (ids []string) {
	isGiven := map[string]bool{"": true}
	for _, recorded := range sessions {
		isGiven[recorded.ID] = true
	}
	for _, recorded := range sessions {
		for _, turn := range recorded.Turns {
			for _, call := range turn.Calls {
				if id := call.Finished.ChildSessionID; !isGiven[id] {
					ids = append(ids, id)
				}
			}
		}
	}
	return ids
}

// distinct drops a session that was given twice, as by its id and as a file.
func distinct(sessions []*recording.Session) []*recording.Session {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(sessions), func(recorded *recording.Session) bool {
		if len(recorded.Turns) == 0 || seen[recorded.Turns[0].ID] {
			return true
		}
		seen[recorded.Turns[0].ID] = true
		return false
	})
}

func (o Options) agentOf(recorded *recording.Session) string { return cmp.Or(o.Agent, recorded.Agent) }

// Agents returns the agents that would play the sessions. The config must have them.
func (o Options) Agents(sessions []*recording.Session) (map[string]config.Agent, error) {
	used := map[string]config.Agent{}
	for _, recorded := range sessions {
		name := o.agentOf(recorded)
		agent, isDeclared := o.Config.For(o.Tenant).Agents[name]
		if !isDeclared {
			return nil, fmt.Errorf("the config has no agent %q, for session %s; add it, or name another with --as",
				name, recorded.ID)
		}
		used[name] = agent
	}
	return used, nil
}

func (o Options) check(sessions []*recording.Session) error {
	agents, err := o.Agents(sessions)
	for name, agent := range agents {
		if agent.MayActUnseen() && !o.IsScripted {
			return fmt.Errorf("agent %q can act outside the gate, where a replay cannot stop it; use --gate-only", name)
		}
	}
	return err
}

func (r *replayer) open(ctx context.Context, recorded *recording.Session) (_ *pastSession, err error) {
	opened := recorded.SessionOpened
	opened.Agent = r.agentOf(recorded)
	if _, err := r.sandbox.Agent(ctx, opened.Agent); err != nil {
		return nil, err
	}
	past := &pastSession{Session: recorded, config: r.Config, previous: make(chan struct{})}
	close(past.previous)
	past.copy, err = r.sandbox.OpenSession(ctx, recorded.ID, opened, r.frontTools(recorded))
	return past, err
}

// frontTools names the tools that a client ran, and that the config does not know.
func (r *replayer) frontTools(recorded *recording.Session) (names []string) {
	for _, turn := range recorded.Turns {
		for _, call := range turn.Calls {
			_, isDeclared := r.Config.Tools[call.Name]
			if call.Runner == event.ByClient && !isDeclared && !slices.Contains(names, call.Name) {
				names = append(names, call.Name)
			}
		}
	}
	return names
}

func (r *replayer) playAll(ctx context.Context, turns []pastTurn) ([]TurnReport, error) {
	reports := make([]TurnReport, len(turns))
	playing, ctx := errgroup.WithContext(ctx)
	playing.SetLimit(r.Parallel)
	var inPlay []chan struct{}
	for i, turn := range turns {
		previous, done := turn.session.previous, make(chan struct{})
		turn.session.previous = done
		inPlay = slices.DeleteFunc(inPlay, hasEnded)
		turn.earlier = slices.Clone(inPlay)
		inPlay = append(inPlay, done)
		playing.Go(func() (err error) {
			defer close(done)
			<-previous
			if err := ctx.Err(); err != nil {
				return err
			}
			reports[i], err = r.play(ctx, turn)
			if err != nil {
				return fmt.Errorf("session %s, turn %s: %w", turn.session.ID, turn.ID, err)
			}
			r.count(reports[i])
			return nil
		})
	}
	return reports, playing.Wait()
}

func (r *replayer) count(report TurnReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.totals.add(report)
	r.Progress(r.totals)
}

func (r *replayer) isOverCap() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	spent := r.totals.Cost.After
	return r.MaxCost != nil && spent != nil && spent.GreaterThanOrEqual(*r.MaxCost)
}
