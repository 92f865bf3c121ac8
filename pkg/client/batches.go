package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// These keep a request within the server's limits on bytes and on JSON values.
const (
	itemsPerRequest = 1000
	bytesPerRequest = 384 << 10
)

// BatchRequest makes a batch, or adds to one. Only Agent and Items are required.
type BatchRequest struct {
	// ID is made up if it is empty. Set it if your own process may repeat the request after a crash.
	ID    string `json:"id"`
	Agent string `json:"agent"`
	// OutputSchema is a JSON Schema that each answer must match.
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	// Notify names targets that hear of the batch's end, besides the agent's.
	Notify []string    `json:"notify,omitempty"`
	Items  []BatchItem `json:"items"`
}

// BatchItem is one input. Its Key is unique in the batch.
type BatchItem struct {
	Key      string         `json:"key"`
	Input    []Part         `json:"input"`
	User     string         `json:"user,omitempty"`
	Metadata map[string]any `json:"metadata,omitempty"`
}

// Batch is many inputs under one id.
type Batch struct {
	ID    string `json:"id"`
	Agent string `json:"agent"`
	// Status is Running until every item has ended, in whatever way. It is then Completed or Cancelled.
	Status    Status      `json:"status"`
	Counts    BatchCounts `json:"counts"`
	Usage     Usage       `json:"usage"`
	CreatedAt time.Time   `json:"created_at"`
	EndedAt   *time.Time  `json:"ended_at"`
}

// TurnBatch names the item of a batch that a turn is for.
type TurnBatch struct {
	ID  string `json:"id"`
	Key string `json:"key"`
}

// BatchCounts are a batch's items, by status.
type BatchCounts struct {
	Total     int `json:"total"`
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Waiting   int `json:"waiting"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// BatchResult is how one item stands.
type BatchResult struct {
	Key        string          `json:"key"`
	Status     Status          `json:"status"`
	Output     string          `json:"output"`
	OutputJSON json.RawMessage `json:"output_json,omitempty"`
	StopReason string          `json:"stop_reason"`
	Error      *Failure        `json:"error,omitempty"`
	// Usage is of all its attempts.
	Usage    Usage `json:"usage"`
	Attempts int   `json:"attempts"`
	// Metadata has each number as a json.Number.
	Metadata map[string]any `json:"metadata"`
	// SessionID and TurnID are empty if it has no turn.
	SessionID string `json:"session_id"`
	TurnID    string `json:"turn_id"`
}

func batchPath(id string, below ...string) string {
	return strings.Join(append([]string{"/v1/batches", url.PathEscape(id)}, below...), "/")
}

// SendBatch sends any number of items, in as many requests as they need. An item that the batch already has is not run
// again. After an error the batch may have some of the items, and the result still has its ID.
func (c *Client) SendBatch(ctx context.Context, batch BatchRequest) (Batch, error) {
	batch.ID = cmp.Or(batch.ID, "batch_"+strings.ToLower(rand.Text()))
	for sent := 0; ; {
		part := batch
		part.Items = firstItems(batch.Items[sent:])
		stored, err := fetch[Batch](ctx, c, request{method: http.MethodPost, path: "/v1/batches", body: part})
		if err != nil {
			return Batch{ID: batch.ID}, renumbered(err, sent)
		}
		sent += len(part.Items)
		if sent == len(batch.Items) {
			return stored, nil
		}
	}
}

func firstItems(items []BatchItem) []BatchItem {
	size := 0
	for i, item := range items {
		encoded, _ := json.Marshal(item)
		size += len(encoded)
		if i == itemsPerRequest || i > 0 && size > bytesPerRequest {
			return items[:i]
		}
	}
	return items
}

var itemIndex = regexp.MustCompile(`\bitems\[(\d+)]`)

// renumbered makes a refusal name an item by its place among all of them.
func renumbered(err error, sent int) error {
	if refused, fromServer := errors.AsType[*Error](err); fromServer {
		refused.Detail = itemIndex.ReplaceAllStringFunc(refused.Detail, func(found string) string {
			i, _ := strconv.Atoi(itemIndex.FindStringSubmatch(found)[1])
			return fmt.Sprintf("items[%d]", sent+i)
		})
	}
	return err
}

// Batch reads a batch's counts and cost.
func (c *Client) Batch(ctx context.Context, id string) (Batch, error) {
	return fetch[Batch](ctx, c, request{path: batchPath(id)})
}

// Batches lists batches, newest first.
func (c *Client) Batches(ctx context.Context) iter.Seq2[Batch, error] {
	return list[Batch](ctx, c, "/v1/batches", query("limit", "100"), "cursor")
}

// FollowBatch yields a batch now, and whenever its counts have changed, until it has ended. Once it has connected it
// outlasts any outage.
func (c *Client) FollowBatch(ctx context.Context, id string) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		var last Batch
		for lastNews := time.Now(); !last.Status.Ended(); {
			batch, err := c.Batch(ctx, id)
			if err == nil && batch.Counts != last.Counts {
				last = batch
				lastNews = time.Now()
				if !yield(batch, nil) || batch.Status.Ended() {
					return
				}
			}
			if err == nil || retryable(err) && last.ID != "" {
				err = sleep(ctx, min(maxPause, max(time.Second/2, time.Since(lastNews)/10)))
			}
			if err != nil {
				yield(last, err)
				return
			}
		}
	}
}

// BatchResults yields the items that have a status, or with "" all of them, in the order of their keys.
func (c *Client) BatchResults(ctx context.Context, id string, status Status) iter.Seq2[BatchResult, error] {
	return c.batchResults(ctx, id, query("status", string(status)))
}

// BatchResult reads one item.
func (c *Client) BatchResult(ctx context.Context, id, key string) (BatchResult, error) {
	if key != "" {
		for result, err := range c.batchResults(ctx, id, query("key", key)) {
			return result, err
		}
	}
	return BatchResult{}, fmt.Errorf("batch %q has no item with the key %q", id, key)
}

func (c *Client) batchResults(ctx context.Context, id string, parameters url.Values) iter.Seq2[BatchResult, error] {
	return func(yield func(BatchResult, error) bool) {
		body, err := c.open(ctx, request{path: batchPath(id, "results") + "?" + parameters.Encode()})
		if err != nil {
			yield(BatchResult{}, err)
			return
		}
		defer func() { _ = body.Close() }()
		lines := json.NewDecoder(body)
		lines.UseNumber()
		for {
			var result BatchResult
			err := lines.Decode(&result)
			if err != nil && !errors.Is(err, io.EOF) {
				yield(result, fmt.Errorf("%w in full from %s: %w", ErrUnreachable, c.URL, err))
			}
			if err != nil || !yield(result, nil) {
				return
			}
		}
	}
}

// RetryBatch gives each failed item another attempt, in its own session.
func (c *Client) RetryBatch(ctx context.Context, id string) (Batch, error) {
	key := http.Header{"Idempotency-Key": {rand.Text()}}
	return fetch[Batch](ctx, c, request{method: http.MethodPost, path: batchPath(id, "retry"), header: key})
}

// CancelBatch has every item cancelled that has not ended. That takes a moment; FollowBatch shows when it is done.
func (c *Client) CancelBatch(ctx context.Context, id string) (Batch, error) {
	return fetch[Batch](ctx, c, request{method: http.MethodPost, path: batchPath(id, "cancel")})
}

// DeleteBatch deletes a batch that has ended. Its items' sessions stay.
func (c *Client) DeleteBatch(ctx context.Context, id string) (Batch, error) {
	return fetch[Batch](ctx, c, request{method: http.MethodDelete, path: batchPath(id)})
}
