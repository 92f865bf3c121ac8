// Package client calls the HTTP API, for the command line and the tests.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	maxTries   = 4
	retryPause = 250 * time.Millisecond
	// maxFrameBytes fits the largest tool result, even if JSON escapes every byte of it.
	maxFrameBytes = 32 << 20
)

// Client is a client of one deployment. An error from the server is an *api.Problem.
type Client struct {
	// BaseURL includes the stage's prefix, if there is one.
	BaseURL, Key, Tenant string
	Transport            http.RoundTripper
}

// SessionPath joins a path below a session.
func SessionPath(sessionID string, below ...string) string {
	path := "/v1/sessions/" + url.PathEscape(sessionID)
	for _, part := range below {
		path += "/" + url.PathEscape(part)
	}
	return path
}

// SendTurn sends a turn, which its key makes safe to repeat.
func (c *Client) SendTurn(ctx context.Context, sessionID, key string, request any) (turn api.Turn, err error) {
	err = c.call(ctx, http.MethodPost, SessionPath(sessionID, "turns"), http.Header{"Idempotency-Key": {key}}, request, &turn)
	return turn, err
}

// Turn reads a turn.
func (c *Client) Turn(ctx context.Context, sessionID, turnID string) (turn api.Turn, err error) {
	err = c.call(ctx, http.MethodGet, SessionPath(sessionID, "turns", turnID), nil, nil, &turn)
	return turn, err
}

// Cancel cancels a turn.
func (c *Client) Cancel(ctx context.Context, sessionID, turnID string) (turn api.Turn, err error) {
	err = c.call(ctx, http.MethodPost, SessionPath(sessionID, "turns", turnID, "cancel"), nil, nil, &turn)
	return turn, err
}

// Answer allows or denies a call.
func (c *Client) Answer(ctx context.Context, sessionID, callID string, answer api.ApprovalRequest) error {
	return c.call(ctx, http.MethodPost, SessionPath(sessionID, "calls", callID, "approval"), nil, answer, &session.ApprovalResolved{})
}

func (c *Client) call(ctx context.Context, method, path string, header http.Header, request, into any) error {
	var body []byte
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return err
		}
	}
	response, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(response.Body).Decode(into); err != nil {
		return fmt.Errorf("%s did not answer as Turnbook does; check the URL: %w", c.BaseURL, err)
	}
	return nil
}

// send tries again after a broken connection or a 5xx. Every request of this client is safe to repeat.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	for try := 1; ; try++ {
		response, err := c.sendOnce(ctx, method, path, header, body)
		problem, answered := errors.AsType[*api.Problem](err)
		if err == nil || answered && problem.Status < http.StatusInternalServerError || try == maxTries {
			return response, err
		}
		if err := engine.Sleep(ctx, time.Duration(try)*retryPause); err != nil {
			return nil, err
		}
	}
}

func (c *Client) sendOnce(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.BaseURL, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	request.Header.Set("Authorization", "Bearer "+c.Key)
	request.Header.Set("Content-Type", "application/json")
	if c.Tenant != "" {
		request.Header.Set("Turnbook-Tenant", c.Tenant)
	}
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reach %s: %w", c.BaseURL, err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	problem := &api.Problem{}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(problem) != nil || problem.Code == "" {
		problem.Detail = fmt.Sprintf("%s answered %s, and not as Turnbook does; check the URL and its stage prefix", c.BaseURL, response.Status)
	}
	problem.Status = response.StatusCode
	return nil, problem
}

// Frame is an event or a text delta.
type Frame struct {
	Event *session.Event
	Delta *ledger.Delta
}

// Follow yields a session's events after a sequence number, and resumes whenever the stream ends or breaks.
func (c *Client) Follow(ctx context.Context, sessionID string, after int64) iter.Seq2[Frame, error] {
	return func(yield func(Frame, error) bool) {
		for {
			response, err := c.send(ctx, http.MethodGet, SessionPath(sessionID, "events"),
				http.Header{"Accept": {"text/event-stream"}, "Last-Event-Id": {fmt.Sprint(after)}}, nil)
			if err != nil {
				yield(Frame{}, err)
				return
			}
			more := true
			for frame := range ReadFrames(response.Body) {
				if frame.Event != nil {
					after = frame.Event.Seq
				}
				if more = yield(frame, nil); !more {
					break
				}
			}
			if _ = response.Body.Close(); !more {
				return
			}
			if err := engine.Sleep(ctx, retryPause); err != nil {
				yield(Frame{}, err)
				return
			}
		}
	}
}

// ReadFrames yields a stream's frames until it ends or breaks.
func ReadFrames(stream io.Reader) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		for sent, err := range sse.Read(stream, &sse.ReadConfig{MaxEventSize: maxFrameBytes}) {
			var frame Frame
			var into any = &frame.Event
			if sent.Type == "delta" {
				into = &frame.Delta
			}
			if err != nil || json.Unmarshal([]byte(sent.Data), into) != nil || !yield(frame) {
				return
			}
		}
	}
}
