package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file holds what the drivers of hosted loops have in common.

const (
	// QuietPeriod is how long a driver waits for an event of its turn, before it reads the saved state instead.
	QuietPeriod = 15 * time.Second
	// IdleTimeout is how long a new turn waits for the session to be idle, before it takes a new one instead.
	IdleTimeout = 30 * time.Second
	// ListLag is how long something new may take to show in a listing.
	ListLag = 10 * time.Second
	// ReadTimeout bounds a request that changes nothing.
	ReadTimeout = time.Minute

	pollInterval = 500 * time.Millisecond
)

// ParseCheckpoint reads a driver's checkpoint, which is zero if there is none.
func ParseCheckpoint[T any](saved json.RawMessage) (at T, err error) {
	if saved != nil {
		if err = json.Unmarshal(saved, &at); err != nil {
			err = fmt.Errorf("read the checkpoint: %w", err)
		}
	}
	return at, err
}

// Advance lets work update a checkpoint, and returns the result. It does so even if work fails, to keep its progress.
func Advance[T any](saved json.RawMessage, work func(at *T) error) (json.RawMessage, error) {
	at, err := ParseCheckpoint[T](saved)
	if err != nil {
		return nil, err
	}
	err = work(&at)
	newer, encodeErr := json.Marshal(at)
	return newer, errors.Join(err, encodeErr)
}

// CreateKeyName is the metadata by which a session is found again, if the answer to its creation was lost.
const CreateKeyName = "turnbook_create"

// Metadata labels a provider's session.
func Metadata(createKey string, ref session.Ref) map[string]string {
	return map[string]string{CreateKeyName: createKey, "turnbook_tenant": ref.Tenant, "turnbook_session": ref.ID}
}

// Sent is what a checkpoint knows of the request that carried the turn's input.
type Sent struct {
	// SendBy is the request's deadline. It is saved before sending, so a later worker knows when the request is over.
	SendBy time.Time `json:"send_by,omitzero"`
	// Accepted means that the provider acknowledged it.
	Accepted bool `json:"accepted,omitzero"`
}

// Tried reports whether the input may have been sent.
func (s Sent) Tried() bool { return !s.SendBy.IsZero() }

// Overdue reports whether the request's effect should be visible by now, given that it may take lag to appear.
func (s Sent) Overdue(lag time.Duration) bool { return time.Now().After(s.SendBy.Add(lag)) }

// WriteAhead commits the intent to send the input, sends it, and records the outcome in s. stage must stage the
// checkpoint that holds s. A cancel or a hand-off does not interrupt the request, since we would then not know whether
// the input arrived.
func (s *Sent) WriteAhead(
	ctx context.Context,
	host HostedHost,
	stage func(),
	send func(context.Context) error,
) (err error) {
	first := !s.Tried()
	s.SendBy, err = host.SendBy()
	if err != nil {
		return err
	}
	stage()
	if err := host.CommitIntent(); err != nil {
		return err
	}
	sending, cancel := context.WithDeadline(context.WithoutCancel(ctx), s.SendBy)
	defer cancel()
	err = send(sending)

	failed := Details(err)
	if failed.NotSent && first {
		*s = Sent{}
		stage()
		withdrawErr := host.WithdrawIntent()
		return cmp.Or(withdrawErr, err)
	}
	if err == nil || failed.Answered() {
		*s = Sent{SendBy: time.Now().UTC().Truncate(time.Millisecond), Accepted: err == nil}
		stage()
	}
	return err
}

// Within runs a request that changes something, so that it ends inside the lease.
func Within(ctx context.Context, host HostedHost, send func(context.Context) error) error {
	deadline, err := host.SendBy()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return send(ctx)
}

var plainID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,256}$`)

// AdoptID keeps an id of the provider's. Ids go into request paths, so only plain ones are taken.
func AdoptID(into *string, id string) error {
	if !plainID.MatchString(id) {
		return Final("the provider sent an id that is not plain text; check the provider's base_url")
	}
	*into = id
	return nil
}

// ConfirmLoss turns a 404 into a lost session, if reading the session itself gives one too.
func (a Account) ConfirmLoss(err error, begun bool, readSession func() error) error {
	if failed := Details(err); failed.Status != http.StatusNotFound || failed.Code == event.CodeModelUnavailable {
		return err
	}
	switch err := readSession(); {
	case err == nil:
		return Retryable(a.Vendor + " answered HTTP 404 about a session that exists")
	case Details(err).Status == http.StatusNotFound:
		return &Lost{Reason: a.Vendor + " no longer has the session", Begun: begun}
	default:
		return err
	}
}

// Endless is the error for a list that does not end.
func (a Account) Endless(what string, pages int) error {
	return Final(fmt.Sprintf("%s's list of %s does not end within %d pages", a.Vendor, what, pages))
}

// Pause waits between two polls.
func Pause(ctx context.Context) error {
	select {
	case <-time.After(pollInterval):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
