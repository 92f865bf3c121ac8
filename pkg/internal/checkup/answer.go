package checkup

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const checkTimeout = 15 * time.Second

// readers says whose secrets each worker checks.
var readers = map[session.Worker][]config.Reader{
	session.StreamWorker: {config.ForProvider, config.ForTraces},
	session.ChildWorker:  {config.ForChild},
	session.ToolWorker:   {config.ForTool},
	session.NotifyWorker: {config.ForNotify},
}

// Answer runs in the worker that a checkup has woken.
func Answer(ctx context.Context, runtime worker.Runtime, wake session.Wake) error {
	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var steps []func() Check
	seen := map[secret.Value]bool{}
	for _, use := range runtime.Config.Secrets {
		if slices.Contains(readers[wake.Worker], use.Reader) && !seen[use.Value] {
			seen[use.Value] = true
			steps = append(steps, func() Check { return checkSecret(checking, runtime.Secrets, use) })
		}
	}
	for _, name := range slices.Sorted(maps.Keys(runtime.Config.Providers)) {
		declared := runtime.Config.Providers[name]
		if wake.Worker == session.StreamWorker && !declared.Capabilities().Child {
			steps = append(steps, func() Check { return checkProvider(checking, runtime, declared) })
		}
	}
	checks := make([]Check, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { checks[i] = step() })
	}
	running.Wait()
	item := store.Item{Key: keyOf(wake.Checkup, wake.Worker), Expires: time.Now().Add(keepFor)}
	return runtime.DB.Put(ctx, item, checks)
}

func checkSecret(ctx context.Context, secrets *secret.Resolver, use config.SecretUse) Check {
	name := string(use.Value)
	_, err := secrets.Resolve(ctx, use.Value)
	_, isVariable := use.Value.EnvName()
	switch {
	case err == nil:
		return result(name, OK, "it can be read, for %s", use.Path)
	case isVariable:
		return result(name, Failed, "%s needs it; set it where the server runs, and restart that", use.Path)
	case errors.Is(err, secret.ErrMissing):
		return result(name, Failed, "%s; %s needs it as a string in Secrets Manager, in the server's own region, "+
			"under a key that its role may use", err, use.Path)
	}
	return result(name, Failed, "%s; check that the worker's network can reach Secrets Manager", err)
}

// Service checks a provider that is a service, for its catalogue.
func Service(ctx context.Context, runtime worker.Runtime, declared config.Provider) (found catalogue.Found, _ error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch check := checkProvider(ctx, runtime, declared); check.Status {
	case Failed:
		return found, errors.New(check.Detail)
	case Skipped:
		found.Unchecked = check.Detail
	}
	return found, nil
}

func checkProvider(ctx context.Context, runtime worker.Runtime, declared config.Provider) Check {
	const tryATurn = "send a turn to test it, with turnbook run"
	name := "provider " + declared.Name
	if declared.Kind == config.Script {
		return result(name, OK, "it answers from the config")
	}
	account, err := provider.ReadAccount(ctx, runtime.Secrets, declared)
	if err != nil {
		return result(name, Failed, "%s", err)
	}
	if declared.OnBedrock() {
		return result(name, Skipped, "Bedrock checks the right to a model only in a paid call; "+tryATurn)
	}
	account.Vendor = "it"
	account.Transport = runtime.Network.Providers
	err = account.ListModels(ctx, declared.Kind)
	switch failure := provider.Details(err); {
	case err == nil:
		return result(name, OK, "it lists its models")
	case failure.Status == 0:
		return result(name, Failed, "%s; check its base_url, and that the worker's network can reach it", err)
	case failure.Status == http.StatusForbidden:
		return result(name, Skipped, "its key may not list models, and may still call them; "+tryATurn)
	case failure.Status >= http.StatusInternalServerError && failure.Status != http.StatusNotImplemented:
		return result(name, Failed, "it answered HTTP %d, so it or a gateway before it may be down; try again later",
			failure.Status)
	case failure.Code == event.CodeAuth || failure.Code == event.CodeQuota || failure.Status < http.StatusBadRequest:
		return result(name, Failed, "%s", err)
	case failure.Status == http.StatusTooManyRequests:
		return result(name, Skipped, "it is limiting this key's requests; try again later")
	default:
		return result(name, Skipped, "it answered HTTP %d when asked for its models, so its base_url may be wrong; "+
			tryATurn, failure.Status)
	}
}
