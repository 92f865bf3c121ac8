// Package gotool runs the tools that are compiled into this process.
package gotool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
	public "github.com/turnbook/turnbook/pkg/tool"
)

// grace is how long a tool gets to return once its context has ended.
const grace = 5 * time.Second

// Compiled holds the tools and the redactor that a program has added to Turnbook.
type Compiled struct {
	tools    map[string]public.Tool
	Redactor public.Redactor
}

// Collect separates a program's extensions into tools and a redactor, and checks them against the config.
func Collect(current *config.Config, extensions ...public.Extension) (Compiled, error) {
	compiled := Compiled{tools: map[string]public.Tool{}}
	for _, extension := range extensions {
		switch extension := extension.(type) {
		case public.Tool:
			if _, twice := compiled.tools[extension.Name]; twice {
				return compiled, fmt.Errorf("two Go tools are named %q; rename one", extension.Name)
			}
			if _, err := schema.Compile(extension.Parameters); err != nil || extension.Run == nil {
				return compiled, fmt.Errorf("the Go tool %q lacks a Run or valid Parameters; make it with tool.New", extension.Name)
			}
			compiled.tools[extension.Name] = extension
		case public.Redactor:
			if compiled.Redactor != nil {
				return compiled, errors.New("there are two redactors; call one from the other")
			}
			compiled.Redactor = extension
		default:
			return compiled, fmt.Errorf("a %T is not an extension; pass a tool.Tool or a tool.Redactor by value", extension)
		}
	}
	// The config must set redact.hook, because that makes a function compiled without the redactor withhold results.
	if compiled.Redactor != nil && !current.Redact.Hook {
		return compiled, errors.New("a redactor is compiled in; add redact: {hook: true} to the config")
	}
	return compiled, nil
}

// Covers returns an error if the config needs a tool or a redactor that is not compiled in.
func (c Compiled) Covers(current *config.Config) error {
	var problems config.Problems
	for _, declared := range current.Tools {
		if declared.Kind != config.GoTool {
			continue
		}
		if _, err := declared.Compiled(c.Listings()); err != nil {
			problems = append(problems, declared.Problem("%s", err))
		}
	}
	if current.Redact.Hook && c.Redactor == nil {
		problems = append(
			problems,
			current.Redact.Problem("no redactor is compiled in; pass one to cli.Main, or remove hook"),
		)
	}
	return problems.OrNil()
}

// Listings describes the tools, in order of name.
func (c Compiled) Listings() (listings []config.Listing) {
	for _, name := range slices.Sorted(maps.Keys(c.tools)) {
		spec := config.ToolSpec{Name: name, Description: c.tools[name].Description, Parameters: c.tools[name].Parameters}
		listings = append(listings, config.Listing{ToolSpec: spec})
	}
	return listings
}

// Prepare checks the arguments again, since the turn may have been pinned under an earlier build.
func (c Compiled) Prepare(_ context.Context, call tool.Call) (tool.Prepared, error) {
	compiled, found := c.tools[call.Tool.Name]
	if !found {
		return tool.Prepared{}, fmt.Errorf("%w: it is not compiled into this tool function", tool.ErrUnusable)
	}
	parameters, err := schema.Compile(compiled.Parameters)
	if err == nil {
		err = parameters.Check(call.Arguments)
	}
	if err != nil {
		return tool.Prepared{}, fmt.Errorf("%w for these arguments: %w", tool.ErrUnusable, err)
	}
	e := &execution{tool: compiled, call: call, ended: make(chan session.Attempt, 1)}
	return tool.Prepared{Send: e.send, Straggler: e.await}, nil
}

// execution is one run of a tool, which cannot be made to stop.
type execution struct {
	tool  public.Tool
	call  tool.Call
	ended chan session.Attempt
}

func (e *execution) send(ctx context.Context) session.Attempt {
	go func() {
		attempt := tool.Unknown("the tool panicked")
		defer func() {
			// Log only the stack, because the panic's value may contain a secret.
			if recover() != nil {
				slog.ErrorContext(ctx, "a Go tool panicked", "tool", e.tool.Name, "stack", string(debug.Stack()))
			}
			e.ended <- attempt
			close(e.ended)
		}()
		attempt = run(ctx, e.tool, e.call)
	}()
	if attempt, ended := e.await(ctx); ended {
		return attempt
	}
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if attempt, ended := e.await(waiting); ended {
		return attempt
	}
	return tool.Unknown(context.Cause(ctx).Error())
}

func (e *execution) await(ctx context.Context) (attempt session.Attempt, ended bool) {
	select {
	case attempt, ended = <-e.ended:
	case <-ctx.Done():
	}
	return attempt, ended
}

func run(ctx context.Context, compiled public.Tool, call tool.Call) session.Attempt {
	result, err := compiled.Run(ctx, call.Public(call.Tool.Name), call.Arguments)
	switch {
	case err == nil && call.Tool.Async:
		return session.Attempt{ResultLater: true}
	case err == nil:
		return session.Attempt{Result: output.Join(event.OutcomeOK, output.Of(result)...)}
	case ctx.Err() != nil,
		errors.Is(err, public.ErrUnknown),
		errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, context.Canceled):
		return tool.Unknown(strings.TrimPrefix(outbound.Cause(ctx, err), public.ErrUnknown.Error()+": "))
	default:
		attempt := tool.Failed(err.Error(), errors.Is(err, public.ErrTemporary))
		attempt.NoEffect = errors.Is(err, public.ErrRefused)
		return attempt
	}
}
