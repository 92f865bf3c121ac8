package acp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// cancelTimeout is how long an agent gets to act on a cancel, before it is killed.
const cancelTimeout = 5 * time.Second

// run is one turn.
type run struct {
	*process
	turn provider.Turn
	host provider.ChildHost

	// early holds the updates that came before the session was open.
	early []json.RawMessage
	seed  string
	text  piece
	// size counts what the agent has written in this turn, and what is held of its calls.
	size provider.AnswerSize
	// itemCount numbers the turn's messages and thoughts.
	itemCount int
	// notice is the last message from the agent program itself. It is cleared when the model writes anything.
	notice string
	calls  map[string]*agentCall
	// waits holds the agent's requests that have no answer yet. usedTools is set once it has called one of our tools.
	waits     []waiter
	usedTools bool
}

func newRun(turn provider.Turn, host provider.ChildHost) *run {
	return &run{turn: turn, host: host, calls: map[string]*agentCall{}}
}

// takeEarly keeps the updates that come before the prompt, and declines any request.
func (r *run) takeEarly(item any) {
	const maxEarly = 1000
	if update, ok := item.(json.RawMessage); ok && len(r.early) < maxEarly {
		r.early = append(r.early, update)
	}
	decline(item)
}

// announce stages the events that say how the agent started. It also reads the seed if the session is new.
func (r *run) announce(answer sessionResponse, loaded bool) (err error) {
	started := event.AgentStarted{AgentIdentity: r.identity, Restored: "loaded"}
	if !loaded {
		r.seed, err = r.host.Seed()
		started.Restored = "new"
		if r.seed != "" {
			started.Restored = "seeded"
		}
	}
	r.host.Emit(started)
	if mode := answer.Modes.CurrentModeID; mode != "" {
		r.host.Emit(event.AgentMode{ModeID: mode})
	}
	return err
}

// failed records the child's exit, if that is why a request failed.
func (r *run) failed(err error) *provider.Error {
	failure := r.explain(err)
	if failure.Code == event.CodeAgentExited {
		r.host.Emit(r.exit)
	}
	return failure
}

// blocks is the prompt. ACP has no system prompt, so a new session gets its instructions here.
func (r *run) blocks(isNew bool) (blocks []sdk.ContentBlock, _ error) {
	if instructions := r.turn.Agent.Instructions; isNew && instructions != "" {
		blocks = append(blocks, sdk.TextBlock("<instructions>\n"+instructions+"\n</instructions>"))
	}
	if r.seed != "" {
		blocks = append(blocks, sdk.TextBlock(r.seed))
	}
	input, err := r.host.Input()
	for _, part := range input {
		switch capabilities := r.capabilities.PromptCapabilities; {
		case part.Type == event.TextPart:
			blocks = append(blocks, r.textBlock(part.Text))
		case part.MediaType == event.PlainText:
			blocks = append(blocks, r.textBlock(part.Decoded()))
		case part.Type == event.ImagePart && capabilities.Image:
			blocks = append(blocks, sdk.ImageBlock(part.Data, part.MediaType))
		case part.Type == event.DocumentPart && capabilities.EmbeddedContext:
			blocks = append(blocks, sdk.ResourceBlock(sdk.EmbeddedResourceResource{
				BlobResourceContents: &sdk.BlobResourceContents{
					Uri:      "attachment:document.pdf",
					MimeType: &part.MediaType,
					Blob:     part.Data,
				},
			}))
		default:
			return nil, provider.Final(fmt.Sprintf("the agent takes no %ss; send text", part.Type))
		}
	}
	return blocks, err
}

var commandName = regexp.MustCompile(`^[\s\pZ\x{FEFF}]*/(\S*)`)

// textBlock keeps input from running a slash command that the operator has not listed, such as one that switches
// approvals off. It puts a word joiner in front, which is invisible and is not trimmed as white space would be.
func (r *run) textBlock(text string) sdk.ContentBlock {
	command := commandName.FindStringSubmatch(text)
	if command != nil && !slices.Contains(r.Child.SlashCommands, command[1]) {
		text = "\u2060" + text
	}
	return sdk.TextBlock(text)
}

type promptResponse struct {
	StopReason sdk.StopReason
	Usage      json.RawMessage
}

// prompt sends the turn's input, follows the agent until the turn ends, and saves its session.
func (r *run) prompt(ctx context.Context, pool *Pool, isNew bool) (*provider.End, error) {
	blocks, err := r.blocks(isNew)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		for _, update := range r.early {
			r.take(update)
		}
		r.host.Checkpoint(checkpoint{Open: r.turn.ID})
		err = r.host.CommitIntent()
	}
	if err != nil {
		r.stop()
		return nil, err
	}

	replied := send[promptResponse](
		r.process,
		sdk.AgentMethodSessionPrompt,
		sdk.PromptRequest{SessionId: sdk.SessionId(r.sessionID), Prompt: blocks},
	)
	answer, interruption := r.follow(ctx, replied)
	if interruption != nil {
		answer = r.cancel(replied)
	} else {
		// The limit may have been passed by what came just ahead of the reply.
		interruption = r.size.Err()
	}
	r.flush()
	r.dismiss()
	end := &provider.End{StopReason: strings.TrimPrefix(string(answer.result.StopReason), string(sdk.StopReasonEndTurn))}
	complete := answer.err == nil
	switch {
	case complete:
		r.recordUsage(answer.result.Usage)
		if message, failed := strings.CutPrefix(r.notice, "Error: "); failed {
			end = &provider.End{
				Failure: provider.Account{Vendor: "the agent"}.Failure(provider.VendorError{Code: "an error", Message: message}),
			}
		}
	case interruption == nil:
		end = &provider.End{Failure: &r.failed(answer.err).Failure}
	}
	if end.Failure != nil {
		// The agent's own history may lack a call that had an effect. The ledger has it, so seed the next turn from there.
		complete = !r.usedTools && end.Failure.Code != event.CodeContextLength
	}
	if errors.Is(interruption, provider.ErrAnswerTooLarge) {
		// The agent's own history would bring all that it wrote into the next turn.
		complete = false
		// Its figures lack the call that was cut off.
		r.host.AddUsage(usage.Reading{})
	}
	if err := r.leave(pool, complete); err != nil {
		return nil, err
	}
	switch {
	case interruption == nil:
		return end, nil
	case errors.Is(interruption, provider.ErrAnswerTooLarge):
		return nil, interruption
	case errors.Is(interruption, session.ErrTurnOver) || errors.Is(interruption, session.ErrFenced):
		return nil, interruption
	default:
		r.host.Emit(event.AgentExited{Reason: "its worker had to stop"})
		return provider.Exited(
			"the agent's worker had to stop, for a shutdown or its time limit; " +
				"the prompt is not sent again, since it may have had effects",
		), nil
	}
}

// follow returns the agent's reply, or why it can no longer be waited for.
func (r *run) follow(
	ctx context.Context,
	replied <-chan reply[promptResponse],
) (answer reply[promptResponse], err error) {
	for err == nil {
		select {
		case answer = <-replied:
			r.drain(r.take)
			return answer, nil
		case item := <-r.inbox:
			r.take(item)
			r.drain(r.take)
			commitErr := r.host.Commit()
			err = cmp.Or(commitErr, r.size.Err())
		case <-r.host.Changed():
			err = r.host.Refresh()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err == nil {
			r.answerWaits()
		}
	}
	return answer, err
}

func (r *run) cancel(replied <-chan reply[promptResponse]) (answer reply[promptResponse]) {
	ctx, stop := context.WithTimeout(context.Background(), cancelTimeout)
	defer stop()
	// The cancel goes first, or the agent would take its dismissed calls for results and go on.
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_ = r.conn.SendNotification(
			ctx,
			sdk.AgentMethodSessionCancel,
			sdk.CancelNotification{SessionId: sdk.SessionId(r.sessionID)},
		)
	}()
	select {
	case <-sent:
		time.Sleep(replyGrace)
	case <-ctx.Done():
	}
	r.dismiss()
	answer.result, answer.err = await(ctx, r.process, replied, decline)
	return answer
}

// leave saves the session, and keeps the child for the next turn if it can. The next turn resumes the agent's own
// session only if complete is set, which means that the agent's history lacks nothing.
func (r *run) leave(pool *Pool, complete bool) error {
	select {
	case <-r.exited:
	default:
		if complete && pool.hasRoom(r.process) {
			defer pool.put(r.turn.Session, r.process)
			return r.save(complete)
		}
	}
	r.end()
	defer r.dir.Remove()
	return r.save(complete)
}

func (r *run) save(complete bool) error {
	kept, err := provider.SaveDir(r.host, r.dir)
	if err == nil && complete {
		at := checkpoint{Child: r.nonce}
		if kept {
			at.Session = r.sessionID
		}
		r.host.Checkpoint(at)
	}
	return err
}
