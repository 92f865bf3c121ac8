package copilot

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Driver runs turns for one Copilot provider.
type Driver struct {
	provider.Program
	runtimes *Runtimes
	// token is for GitHub's models. The rest is for an endpoint of the operator's own.
	token        string
	address, key string
	headers      map[string]string
}

var _ provider.ChildDriver = Driver{}

// New reads a provider's secrets.
func New(
	ctx context.Context,
	secrets *secret.Resolver,
	runtimes *Runtimes,
	program provider.Program,
) (d Driver, err error) {
	d = Driver{Program: program, runtimes: runtimes}
	d.token, err = secrets.Resolve(ctx, program.Child.GitHubToken)
	if err != nil {
		return d, provider.Unreadable("github_token", err)
	}
	if d.token != "" {
		d.Secrets = append(d.Secrets, d.token)
	} else {
		err = d.readEndpoint(ctx, secrets)
	}
	// The longest is scrubbed first, since one secret may hold another. The order also names the warm runtime.
	slices.SortFunc(d.Secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return d, err
}

func (d Driver) account() provider.Account {
	return provider.Account{Vendor: "Copilot's model", Key: cmp.Or(d.token, d.key)}
}

// checkpoint is what the driver remembers between workers. It is committed together with the saved files.
type checkpoint struct {
	// Session is the id of the saved session. Without it, only the working files are of use.
	Session string `json:"session,omitzero"`
	// Open names a turn that has begun and not ended. If that is not the present one, the saved log lacks its end.
	Open string `json:"open,omitzero"`
	// Pending is what the saved session waits for.
	Pending []request `json:"pending,omitempty"`
	// MessageCount counts the turn's messages.
	MessageCount int `json:"said,omitzero"`
	// Working means that built-in tools may have run since the files were saved.
	Working bool `json:"working,omitzero"`
}

// Run takes a turn from its last save to its next.
func (d Driver) Run(ctx context.Context, turn provider.Turn, host provider.ChildHost) (*provider.End, error) {
	at, err := provider.ParseCheckpoint[checkpoint](turn.Checkpoint)
	if err != nil {
		return nil, err
	}
	switch {
	case at.Open == turn.ID && at.Working:
		return provider.Exited("the runtime was lost while its own tools were at work, which are not run again"), nil
	case at.Open == "":
		at.Open = turn.ID
	case at.Open != turn.ID:
		at = checkpoint{Open: turn.ID}
	}
	if err := d.checkEffort(turn.Agent.ReasoningEffort); err != nil {
		return nil, err
	}
	files, err := host.LoadFiles()
	if err != nil {
		return nil, err
	}
	if files == nil {
		at.Session = ""
	}

	rt, release, err := d.runtimes.acquire(ctx, d)
	if err != nil {
		return nil, err
	}
	r := newRun(d, rt, turn, host, at)
	var end *provider.End
	err = d.checkModel(ctx, rt, turn.Agent.Model)
	if err == nil {
		end, err = r.drive(ctx, files)
	}
	release(errors.Is(err, errRuntimeLost))
	// Another try would start from the last save, and so repeat what the built-in tools have done since.
	if failed, ok := errors.AsType[*provider.Error](err); ok && r.at.Working && r.usedBuiltins {
		return &provider.End{Failure: &failed.Failure}, nil
	}
	if err != nil && !r.usedBuiltins && r.at.Working {
		r.at.Working = false
		host.Checkpoint(r.at)
	}
	return end, err
}

// Probe starts the runtime, and on GitHub lists its models.
func (d Driver) Probe(ctx context.Context) (health provider.Health, _ error) {
	rt, release, err := d.runtimes.acquire(ctx, d)
	if err != nil {
		return health, err
	}
	defer release(false)
	if d.token != "" {
		health.Models, err = d.models(ctx, rt)
	}
	return health, err
}

// models is cached by the SDK, for as long as the runtime lives.
func (d Driver) models(ctx context.Context, rt *runtime) (ids []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, d.Child.StartTimeout)
	defer cancel()
	listed, err := rt.client.ListModels(ctx)
	if err != nil {
		slog.WarnContext(ctx, "Copilot's models could not be listed", "error", d.Scrub(err.Error()))
		text := strings.ToLower(err.Error())
		if strings.Contains(text, "authenticat") || strings.Contains(text, "401") || strings.Contains(text, "403") {
			return nil, &provider.Error{
				Failure: event.Failure{
					Code:    event.CodeAuth,
					Message: "GitHub did not accept the token; check the provider's github_token",
				},
			}
		}
		return nil, provider.Retryable("GitHub's models could not be listed just now")
	}
	for _, model := range listed {
		if model.Policy == nil || model.Policy.State != "disabled" {
			ids = append(ids, model.ID)
		}
	}
	return ids, nil
}

// checkModel is needed because the runtime would silently take another model in place of one that GitHub lacks.
func (d Driver) checkModel(ctx context.Context, rt *runtime, model string) error {
	if d.token == "" {
		return nil
	}
	ids, err := d.models(ctx, rt)
	if err == nil && !slices.Contains(ids, model) {
		err = provider.ModelNotOffered(model, ids)
	}
	return err
}
