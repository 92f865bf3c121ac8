// Package checkup finds out whether a deployment can do its work. Only a worker may read its own secrets, and only it
// is on its own network, so each is woken to check those, and stores what it has found.
package checkup

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	// answerTimeout leaves a worker time for a cold start, and for checks that reach checkTimeout.
	answerTimeout = 30 * time.Second
	pollEvery     = 100 * time.Millisecond
	keepFor       = time.Hour
)

// The statuses of a check.
const (
	OK     = "ok"
	Failed = "failed"
	// Skipped means that there was no way to tell.
	Skipped = "skipped"
)

// Check is one thing that was checked.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status" enum:"ok,failed,skipped"`
	Detail string `json:"detail" doc:"What was found. For a failure, it names the remedy."`
}

func result(name, status, format string, args ...any) Check {
	return Check{Name: name, Status: status, Detail: fmt.Sprintf(format, args...)}
}

func keyOf(id string, kind session.Worker) store.Key {
	return store.Key{Partition: db.Join("checkup", id), Sort: string(kind)}
}

// Run checks every worker, and whatever it depends on.
func Run(ctx context.Context, runtime worker.Runtime) ([]Check, error) {
	id := rand.Text()
	var steps []func() ([]Check, error)
	for _, kind := range workersOf(runtime) {
		steps = append(steps, func() ([]Check, error) { return ask(ctx, runtime, id, kind) })
	}
	sources := discoveredSources(runtime)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		steps = append(steps, func() ([]Check, error) { return rediscover(ctx, runtime, name, sources[name]) })
	}
	found := make([][]Check, len(steps))
	var running errgroup.Group
	for i, step := range steps {
		running.Go(func() (err error) {
			found[i], err = step()
			return err
		})
	}
	err := running.Wait()
	return slices.Concat(found...), err
}

func workersOf(runtime worker.Runtime) []session.Worker {
	kinds := []session.Worker{session.StreamWorker, session.ToolWorker, session.NotifyWorker, session.JobWorker}
	if runtime.Config.UsesChildren() {
		kinds = append(kinds, session.ChildWorker)
	}
	return kinds
}

// ask wakes a worker, and waits for its checks.
func ask(ctx context.Context, runtime worker.Runtime, id string, kind session.Worker) ([]Check, error) {
	name := string(kind) + " queue"
	began := time.Now()
	runtime.Engine.Wake(ctx, session.Wake{Worker: kind, Ref: session.Ref{Tenant: ids.DefaultTenant}, Checkup: id})
	for time.Since(began) < answerTimeout {
		checks, _, err := db.Get[[]Check](ctx, runtime.DB, keyOf(id, kind))
		if checks != nil {
			return slices.Insert(*checks, 0, result(name, OK, "its worker answered")), nil
		}
		if err == nil {
			err = engine.Sleep(ctx, max(pollEvery, time.Since(began)/10))
		}
		if err != nil {
			return nil, err
		}
	}
	return []Check{result(name, Failed, "no worker answered in %s, so its checks were not made; on turnbook serve, all "+
		"of its runtime.slots may be busy; on AWS, read that function's log, and check its throttles, that its event "+
		"source mapping is enabled, and that its subnets can reach AWS's APIs", answerTimeout)}, nil
}

// discoveredSources maps a check's name to its catalogue's source, for what a worker must start or connect to.
func discoveredSources(runtime worker.Runtime) map[string]string {
	sources := map[string]string{}
	for name, declared := range runtime.Config.Providers {
		if declared.Capabilities().Child {
			sources["provider "+name] = declared.Source()
		}
	}
	for name, server := range runtime.Config.MCPServers {
		if !server.Disabled {
			sources["MCP server "+name] = server.Source()
		}
	}
	return sources
}

func rediscover(ctx context.Context, runtime worker.Runtime, name, source string) ([]Check, error) {
	found, err := runtime.Catalogues.Refresh(ctx, source)
	switch {
	case err != nil:
		return nil, err
	case !found.WantedSince.IsZero():
		return []Check{result(name, Failed, "it did not answer in time; check its address or its command")}, nil
	case found.Error != "":
		return []Check{result(name, Failed, "%s", found.Error)}, nil
	}
	return []Check{result(name, OK, "it answered")}, nil
}
