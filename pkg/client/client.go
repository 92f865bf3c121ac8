// Package client calls a Turnbook deployment. It makes idempotency keys, retries what is safe to repeat, and resumes
// streams.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	defaultURL = "http://127.0.0.1:8787"

	maxTries   = 5
	firstPause = 200 * time.Millisecond
	maxPause   = 5 * time.Second
	// answerTimeout is longer than any wait, or any silence in a stream, so only a dead connection reaches it.
	answerTimeout = 90 * time.Second
)

// Client is a client of one deployment. It is safe for concurrent use.
type Client struct {
	// URL includes the stage's prefix, if there is one.
	URL string
	// Key is an operator key, a tenant key or a session token.
	Key string
	// Tenant is the tenant that an operator key acts for.
	Tenant string
	// Transport defaults to http.DefaultTransport. Redirects are not followed.
	Transport http.RoundTripper
}

// FromEnv returns a client for TURNBOOK_URL, or else where turnbook serve listens, with the key in TURNBOOK_API_KEY.
func FromEnv() (*Client, error) {
	c := &Client{
		URL: cmp.Or(strings.TrimSpace(os.Getenv("TURNBOOK_URL")), defaultURL),
		Key: strings.TrimSpace(os.Getenv("TURNBOOK_API_KEY")),
	}
	address, err := url.Parse(c.URL)
	switch {
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "":
		return nil, errors.New("TURNBOOK_URL is not a URL; write it in full, such as " + defaultURL)
	case c.Key == "":
		return nil, errors.New("TURNBOOK_API_KEY is not set; export the server's key")
	case strings.ContainsFunc(c.Key, unicode.IsControl):
		return nil, errors.New("TURNBOOK_API_KEY holds a line break; export the key alone")
	}
	return c, nil
}

// Error is the server's refusal of a request.
type Error struct {
	Status int `json:"status"`
	// Code is stable, such as session_busy. It is empty if the answer was not Turnbook's.
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

func (e *Error) Error() string { return e.Detail }

const codeOverloaded = "overloaded"

// ErrUnreachable is in the error of a request that got no whole answer. It may have taken effect.
var ErrUnreachable = errors.New("no answer")

// overloaded is the refusal of a server that has no room for now. It stored nothing, so any request may be repeated.
type overloaded struct {
	refusal    *Error
	retryAfter time.Duration
}

func (o overloaded) Error() string { return o.refusal.Error() }
func (o overloaded) Unwrap() error { return o.refusal }

// retryable reports whether trying again may help. A 429 without a code is a gateway's throttle.
func retryable(err error) bool {
	if refused, fromServer := errors.AsType[*Error](err); fromServer {
		return refused.Status >= http.StatusInternalServerError ||
			refused.Status == http.StatusTooManyRequests && (refused.Code == "" || refused.Code == codeOverloaded)
	}
	return errors.Is(err, ErrUnreachable)
}

// pause waits before the next try, after one that ended with cause.
func pause(ctx context.Context, tries int, cause error) error {
	busy, _ := errors.AsType[overloaded](cause)
	limit := min(maxPause, firstPause<<min(tries, 10))
	jitter, _ := rand.Int(rand.Reader, big.NewInt(int64(limit/2)))
	return sleep(ctx, busy.retryAfter+limit/2+time.Duration(jitter.Int64()))
}

// pauseWhileQuiet waits before asking again for news. It adds at most a tenth to the time since there was any.
func pauseWhileQuiet(ctx context.Context, lastNews time.Time) error {
	return sleep(ctx, min(maxPause, max(firstPause/2, time.Since(lastNews)/10)))
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type request struct {
	method, path string
	header       http.Header
	body         any
	// once turns retries off, for a request that is not safe to repeat.
	once bool
}

// Do calls a route that has no method of its own, and decodes its JSON. The path includes any query.
// A POST is retried only if it sends a turn, since other routes might act twice. into may be nil.
func (c *Client) Do(ctx context.Context, method, path string, body, into any) error {
	route, _, _ := strings.Cut(path, "?")
	once := method == http.MethodPost && !strings.HasSuffix(route, "/turns")
	header := http.Header{"Idempotency-Key": {rand.Text()}}
	return c.call(ctx, request{method: method, path: path, body: body, header: header, once: once}, into)
}

func fetch[T any](ctx context.Context, c *Client, r request) (value T, err error) {
	err = c.call(ctx, r, &value)
	return value, err
}

func (c *Client) call(ctx context.Context, r request, into any) error {
	for try := 1; ; try++ {
		var content bytes.Buffer
		bounded, cancel := context.WithTimeout(ctx, answerTimeout)
		err := c.copy(bounded, r, &content)
		cancel()
		if err == nil {
			if err := json.Unmarshal(content.Bytes(), into); err != nil && into != nil {
				return fmt.Errorf("%s did not answer as Turnbook does; check the URL: %w", c.URL, err)
			}
			return nil
		}
		_, storedNothing := errors.AsType[overloaded](err)
		if !retryable(err) || r.once && !storedNothing || try == maxTries {
			return cmp.Or(ctx.Err(), err)
		}
		if err := pause(ctx, try-1, err); err != nil {
			return err
		}
	}
}

func (c *Client) copy(ctx context.Context, r request, out io.Writer) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if _, err := io.Copy(out, body); err != nil {
		return fmt.Errorf("%w in full from %s: %w", ErrUnreachable, c.URL, err)
	}
	return nil
}

func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	var body bytes.Buffer
	if r.body != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.body); err != nil {
			return nil, err
		}
	}
	out, err := http.NewRequestWithContext(
		ctx,
		cmp.Or(r.method, http.MethodGet),
		strings.TrimSuffix(c.URL, "/")+r.path,
		&body,
	)
	if err != nil {
		return nil, err
	}
	maps.Copy(out.Header, r.header)
	out.Header.Set("Authorization", "Bearer "+c.Key)
	out.Header.Set("Content-Type", "application/json")
	if c.Tenant != "" {
		out.Header.Set("Turnbook-Tenant", c.Tenant)
	}
	response, err := cmp.Or(c.Transport, http.DefaultTransport).RoundTrip(out)
	if err != nil {
		return nil, fmt.Errorf("%w from %s; check that it is running, and the URL: %w", ErrUnreachable, c.URL, err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	refused := &Error{}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refused) != nil || refused.Code == "" {
		refused.Detail = fmt.Sprintf(
			"%s answered %s, and not as Turnbook does; check the URL and its stage prefix",
			c.URL,
			response.Status,
		)
	}
	refused.Status = response.StatusCode
	if refused.Code == codeOverloaded {
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return nil, overloaded{refused, time.Duration(seconds) * time.Second}
	}
	return nil, refused
}

// query leaves out the pairs whose value is empty.
func query(pairs ...string) url.Values {
	values := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			values.Set(pair[0], pair[1])
		}
	}
	return values
}

// list yields every item of every page. cursor names the parameter that takes next_cursor.
func list[T any](
	ctx context.Context,
	c *Client,
	path string,
	parameters url.Values,
	cursor string,
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for parameters := maps.Clone(parameters); ; {
			page, err := fetch[struct {
				Data []T
				Next string `json:"next_cursor"`
			}](ctx, c, request{path: path + "?" + parameters.Encode()})
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Data {
				if !yield(item, nil) {
					return
				}
			}
			parameters.Set(cursor, page.Next)
			if page.Next == "" {
				return
			}
		}
	}
}
