package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/pkg/internal/preview"
)

const (
	// maxFrameBytes fits the largest tool result, even if JSON escapes every byte of it.
	maxFrameBytes = 32 << 20
	// untilIdle has the server end a stream or a wait when nothing runs. On AWS each would hold a function.
	untilIdle = "until=idle"
)

// Update is the next event, the next piece of the agent's text, or both.
type Update struct {
	// Event is zero for text that is still being written.
	Event
	// Text continues the agent's message. With a message event, it is whatever of that had not been given yet.
	Text string
	// Anew means that the text given so far for this message came from a failed attempt, and that Text replaces it.
	Anew bool
}

// Stream sends a turn, and yields its events and text until it ends or waits. The first update is turn.accepted, which
// has the turn's id. A turn that ends takes one request, and one that waits three.
// The key needs the scopes turns and read.
func (c *Client) Stream(ctx context.Context, sessionID string, turn TurnRequest) iter.Seq2[Update, error] {
	// The key is made now, so that ranging over the result again sends no second turn.
	send := sendRequest(sessionID, turn, "?"+untilIdle)
	return func(yield func(Update, error) bool) {
		f := &follower{client: c, yield: yield, endsWithTurn: true}
		wasWaiting := false
		f.follow(ctx, func() (_ *request, err error) {
			if f.turnID == "" {
				return &send, nil
			}
			// Only a stream that began after the turn was seen waiting is sure to have had all its events.
			if wasWaiting && !f.hadNews && f.wasWhole {
				return nil, nil
			}
			latest, err := c.Turn(ctx, sessionID, f.turnID)
			wasWaiting = latest.Status == Waiting
			return turnEventsRequest(sessionID, f.turnID), err
		})
	}
}

// Follow yields what happens in a session after a sequence number, until ctx ends or the server refuses.
// Once it has connected it outlasts any outage, and never skips or repeats an event.
// While nothing runs it holds no connection, and asks less and less often: at last every 5 seconds.
func (c *Client) Follow(ctx context.Context, sessionID string, after int64) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		f := &follower{client: c, yield: yield, after: after}
		f.follow(ctx, func() (*request, error) {
			return &request{path: sessionPath(sessionID, "events") + "?" + untilIdle}, nil
		})
	}
}

// FollowTurn is Follow for one turn, from its start to its terminal event.
func (c *Client) FollowTurn(ctx context.Context, turn Turn) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		f := &follower{client: c, yield: yield, after: turn.FirstSeq, endsWithTurn: true}
		f.follow(ctx, func() (*request, error) { return turnEventsRequest(turn.SessionID, turn.ID), nil })
	}
}

func turnEventsRequest(sessionID, turnID string) *request {
	return &request{path: sessionPath(sessionID, "turns", turnID, "events") + "?" + untilIdle}
}

// follower joins streams into one.
type follower struct {
	client       *Client
	yield        func(Update, error) bool
	endsWithTurn bool

	// after is the last event yielded, and turnID its turn.
	after  int64
	turnID string
	text   preview.Text
	// hadNews means that the last stream had something new, and wasWhole that the server ended it.
	hadNews, wasWhole bool
	// isOver is set once nothing more may be yielded.
	isOver bool
}

// follow reads stream after stream, until next returns no request.
func (f *follower) follow(ctx context.Context, next func() (*request, error)) {
	hasConnected := false
	lastNews := time.Now()
	for failures := 0; ; {
		r, err := next()
		if r == nil {
			return
		}
		if err == nil {
			err = f.read(ctx, *r)
		}
		switch {
		case f.isOver:
			return
		case err == nil && f.hadNews:
			lastNews = time.Now()
			fallthrough
		case err == nil:
			hasConnected = true
			failures = 0
			err = pauseWhileQuiet(ctx, lastNews)
		case retryable(err) && (hasConnected || failures < maxTries):
			err = pause(ctx, failures, err)
			failures++
		}
		if err != nil {
			f.yield(Update{}, cmp.Or(ctx.Err(), err))
			return
		}
	}
}

// read yields one stream. It fails only if that cannot be opened.
func (f *follower) read(ctx context.Context, r request) error {
	f.hadNews = false
	f.wasWhole = false
	r.header = r.header.Clone()
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set("Accept", "text/event-stream")
	r.header.Set("Last-Event-Id", fmt.Sprint(f.after))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(answerTimeout, cancel)
	defer silence.Stop()
	stream, err := f.client.open(ctx, r)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	for frame, err := range sse.Read(watched{stream, silence}, &sse.ReadConfig{MaxEventSize: maxFrameBytes}) {
		if errors.Is(err, bufio.ErrTooLong) {
			f.yield(Update{}, fmt.Errorf("event %d is too large for a stream; read it with Events", f.after+1))
			f.isOver = true
		}
		// A broken stream is resumed like one that has ended.
		if err != nil || !f.take(frame) {
			return nil
		}
	}
	f.wasWhole = true
	return nil
}

// take yields a frame, and reports whether to read on.
func (f *follower) take(frame sse.Event) bool {
	var update Update
	var delta struct {
		MessageID       string `json:"message_id"`
		Attempt, Offset int
		Text            string
	}
	endsTurn := false
	switch {
	case frame.Type == "delta":
		if json.Unmarshal([]byte(frame.Data), &delta) != nil ||
			!f.text.Delta(delta.MessageID, delta.Attempt, delta.Offset, delta.Text) {
			return true
		}
		update.Text = delta.Text
	case json.Unmarshal([]byte(frame.Data), &update.Event) != nil:
		return false
	default:
		f.after = update.Seq
		f.turnID = update.TurnID
		switch payload := update.Payload().(type) {
		case Message:
			update.Text, update.Anew = f.text.Whole(payload.ID, payload.Text)
		case TurnEnded:
			f.text = preview.Text{}
			endsTurn = true
		}
	}
	f.hadNews = true
	f.isOver = !f.yield(update, nil) || endsTurn && f.endsWithTurn
	return !f.isOver
}

// watched runs a timer for as long as a read waits. The server sends heartbeats, so only a dead connection trips it.
type watched struct {
	io.Reader
	silence *time.Timer
}

func (w watched) Read(p []byte) (int, error) {
	w.silence.Reset(answerTimeout)
	defer w.silence.Stop()
	return w.Reader.Read(p)
}
