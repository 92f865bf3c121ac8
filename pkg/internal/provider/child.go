package provider

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file holds what the drivers of child processes have in common.

// Prober is a driver that can check its provider without running a turn.
type Prober interface {
	Probe(ctx context.Context) (Health, error)
}

// Permission is a child's request to run one of its own tools.
type Permission struct {
	event.Question
	// Approver says who may answer it, where the agent's definition names no verdict.
	Approver session.Approver
}

// Misconfigured returns an error that only the operator can fix.
func Misconfigured(format string, args ...any) *Error {
	return &Error{Failure: event.Failure{Code: event.CodeConfig, Message: fmt.Sprintf(format, args...)}}
}

// The folders of a scratch directory.
const (
	HomeFolder = "home"
	WorkFolder = "work"
	TempFolder = "tmp"
)

// Program is a provider's command, with its secrets read.
type Program struct {
	config.Provider
	// Path is absolute, since a child starts in a directory of its own.
	Path    string
	Env     map[string]string
	Secrets []string
}

// FindProgram prepares a provider's command.
func FindProgram(ctx context.Context, secrets *secret.Resolver, declared config.Provider) (p Program, err error) {
	p.Provider = declared
	p.Path, err = exec.LookPath(declared.Child.Command[0])
	if err == nil {
		p.Path, err = filepath.Abs(p.Path)
	}
	if err != nil {
		return p, Misconfigured("%s", config.MissingCommand(declared.Child.Command[0]))
	}
	p.Env, p.Secrets, err = secrets.ResolveAll(ctx, declared.Child.Env)
	return p, Unreadable("env", err)
}

// Environment is the program's variables, with a home and a place for temporary files in a scratch directory.
func (p Program) Environment(dir child.Dir) map[string]string {
	env := map[string]string{"HOME": filepath.Join(dir.Path, HomeFolder), "TMPDIR": filepath.Join(dir.Path, TempFolder)}
	maps.Copy(env, p.Env)
	env[child.ScratchVariable] = dir.Path + "/"
	return env
}

// Scrub removes the program's secrets from its output.
func (p Program) Scrub(text string) string { return secret.Scrub(text, p.Secrets) }

// TakeSessionDir takes a session's scratch directory, with some folders in it. Call it before the start is timed: an
// earlier worker may still hold the directory, and a slow start fails the turn.
func TakeSessionDir(
	ctx context.Context,
	scratch *child.Scratch,
	ref session.Ref,
	folders ...string,
) (child.Dir, error) {
	const patience = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dir, err := scratch.Take(ctx, ids.Digest(ref.Tenant, ref.ID), folders...)
	if err != nil {
		return dir, Retryable("the session's scratch directory is not free yet")
	}
	return dir, nil
}

// FreshCallID returns a child's own id for a call. It adds a random suffix if the id is empty, is taken, or belongs
// to a finished call.
func FreshCallID(host ChildHost, id string, taken bool) string {
	if _, finished := host.Result(id); finished || taken || id == "" {
		return id + "_" + strings.ToLower(rand.Text()[:8])
	}
	return id
}

// ItemID is the id of a turn's nth message or thought.
func ItemID(kind, turnID string, n int) string {
	return fmt.Sprintf("%s_%s_%d", kind, ids.Digest(turnID), n)
}

// SaveDir stages a scratch directory's home and work folders, or the home alone if both are too large.
// If even the home is too large, or cannot be read, it reports false and drops what was saved before.
func SaveDir(host ChildHost, dir child.Dir) (kept bool, _ error) {
	files, err := dir.Pack(HomeFolder, WorkFolder)
	if errors.Is(err, child.ErrTooLarge) {
		slog.Warn("an agent's working files are too large to keep", "error", err)
		files, err = dir.Pack(HomeFolder)
	}
	if err != nil && !errors.Is(err, child.ErrTooLarge) {
		slog.Warn("an agent's files could not be read", "error", err)
	}
	if err != nil {
		files = nil
	}
	return files != nil, host.SaveFiles(files)
}

// Exited is the end of a turn whose child is gone.
func Exited(message string) *End {
	return &End{Failure: &event.Failure{Code: event.CodeAgentExited, Message: message}}
}

// SlowStart is the error for a child that is not ready in time.
func SlowStart(limit time.Duration) *Error {
	return &Error{Failure: event.Failure{
		Code: event.CodeTimeout,
		Message: fmt.Sprintf(
			"the agent was not ready within %s; check the provider's command, or raise its start_timeout",
			limit,
		),
	}}
}

// ModelNotOffered is the error for a model that is not among those that a child lists.
func ModelNotOffered(model string, offered []string) *Error {
	return &Error{Failure: event.Failure{
		Code:    event.CodeModelUnavailable,
		Message: fmt.Sprintf("the provider has no model %q; use one of: %.1000s", model, strings.Join(offered, ", ")),
	}}
}

// Health is what a probe learns about a working provider.
type Health struct {
	Models []string `json:"models,omitempty"`
	event.AgentIdentity
	// Options are an ACP agent's config options, as a new session has them.
	Options json.RawMessage `json:"options,omitempty"`
}
