package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

// Check is one finding of Checkup.
type Check struct {
	Name string `json:"name"`
	// Status is ok, failed, or skipped if there was no way to tell.
	Status string `json:"status"`
	// Detail says what was found. For a failure, it names the remedy.
	Detail string `json:"detail"`
}

// Checkup checks the deployment: its address, the key and streaming. With the operator key it also checks the workers,
// their secrets and providers, and the reconciler. It calls no model and no tool.
func (c *Client) Checkup(ctx context.Context) []Check {
	var health struct{ Status string }
	err := c.call(ctx, request{path: "/healthz", once: true}, &health)
	refused, fromServer := errors.AsType[*Error](err)
	if err == nil && health.Status == "" || fromServer && refused.Status == http.StatusNotFound {
		err = errors.New(c.URL + " did not answer as Turnbook does; check the URL and its stage prefix")
	}
	checks := []Check{checkOf("server", err, c.URL+" answers")}
	if err != nil {
		return checks
	}
	caller, err := fetch[struct{ Kind string }](ctx, c, request{path: "/v1/caller"})
	checks = append(checks, checkOf("key", err, "it is accepted, as "+caller.Kind))
	if err != nil {
		return checks
	}
	checks = append(checks, checkOf("streaming", c.checkStreaming(ctx), "frames arrive as they are sent"))
	if caller.Kind != "operator_key" {
		return append(checks, Check{"workers", "skipped", "only the operator key may check them and the reconciler"})
	}
	inside, err := fetch[struct{ Data []Check }](ctx, c, request{method: http.MethodPost, path: "/v1/checkup", once: true})
	if err != nil {
		return append(checks, checkOf("workers", err, ""))
	}
	return append(checks, inside.Data...)
}

func checkOf(name string, err error, success string) Check {
	if err != nil {
		return Check{name, "failed", err.Error()}
	}
	return Check{name, "ok", success}
}

// checkStreaming reads two frames that are sent a second apart.
func (c *Client) checkStreaming(ctx context.Context) error {
	const leastGap = 250 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	body, err := c.open(ctx, request{path: "/v1/checkup/stream"})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	frames := bufio.NewReader(body)
	_, firstErr := frames.ReadString('\n')
	firstAt := time.Now()
	_, restErr := io.Copy(io.Discard, frames)
	if err := errors.Join(firstErr, restErr); err != nil {
		return errors.New("the stream was cut; check what is between you and the server: " + err.Error())
	}
	if time.Since(firstAt) < leastGap {
		return errors.New("a stream arrived all at once, so text will too; turn off buffering and compression for " +
			"text/event-stream in each proxy or CDN, and keep API Gateway's response transfer mode at STREAM")
	}
	return nil
}

// Backup writes a tar archive of an embedded server's data directory. It needs the operator key.
func (c *Client) Backup(ctx context.Context, out io.Writer) error {
	return c.copy(ctx, request{path: "/v1/backup"}, out)
}
