package provider

import (
	"context"
	"errors"
)

// EventStream is either SDK's stream of events.
type EventStream[T any] interface {
	Next() bool
	Current() T
	Err() error
	Close() error
}

// Connection is an open event stream, as a channel.
type Connection[T any] struct {
	// Events is closed when the stream ends or breaks.
	Events  chan T
	account Account
	err     error
	cancel  context.CancelFunc
}

// Open opens a stream. ctx bounds only the opening: the stream then lasts until it is closed.
func Open[T any](
	ctx context.Context,
	account Account,
	open func(context.Context) EventStream[T],
) (*Connection[T], error) {
	if err := ctx.Err(); err != nil {
		return nil, account.Explain(err)
	}
	streaming, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopWatching := context.AfterFunc(ctx, cancel)
	stream := open(streaming)
	stopWatching()
	if err := stream.Err(); err != nil {
		cancel()
		// The SDK saw only our cancel, and not its reason.
		if errors.Is(err, context.Canceled) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, Retryable(account.Vendor + " did not answer in time when its event stream was opened")
		}
		return nil, account.Explain(err)
	}
	c := &Connection[T]{Events: make(chan T), account: account, cancel: cancel}
	go func() {
		defer close(c.Events)
		for stream.Next() {
			c.Events <- stream.Current()
		}
		c.err = stream.Err()
		_ = stream.Close()
	}()
	return c, nil
}

// Close ends the stream, and waits for its reader.
func (c *Connection[T]) Close() {
	c.cancel()
	for open := true; open; {
		_, open = <-c.Events
	}
}

// Broken says why the stream ended. Call it only after Events is closed.
func (c *Connection[T]) Broken() error {
	if errors.Is(c.err, ErrAnswerTooLarge) {
		return ErrAnswerTooLarge
	}
	if c.err != nil {
		return Retryable(c.account.Vendor + "'s event stream broke: " + c.account.Scrub(c.err.Error()))
	}
	return Retryable(c.account.Vendor + "'s event stream ended early")
}
