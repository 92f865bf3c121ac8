package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/recording"
)

const exportsAtOnce = 8

// recordings reads past sessions, from files and from the deployment. It only ever reads.
type recordings struct {
	remote
	// server is nil until a session is wanted from it.
	server *client.Client
	// dropsEvents saves memory, when only the summary of each turn is needed.
	dropsEvents bool
}

// isExport reports whether a name is a file's. A session's id may be one too, and the file then wins.
func isExport(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir() || name == "-" || ids.Check("id", name) != nil || filepath.Ext(name) == ".jsonl"
}

func (r *recordings) dial() (err error) {
	if r.server == nil {
		r.server, err = r.connect()
	}
	return err
}

func (r *recordings) find(ctx context.Context, flags *filterFlags, limit int) (names []string, _ error) {
	filter, err := flags.filter()
	if err := cmp.Or(err, r.dial()); err != nil {
		return nil, err
	}
	found, more, err := collect(r.server.FindSessions(ctx, filter), limit)
	if more {
		fmt.Fprintf(os.Stderr, "Only the newest %d sessions are taken; --limit 0 takes them all.\n", limit)
	}
	for _, session := range found {
		names = append(names, session.ID)
	}
	return names, err
}

// read takes each name for a session's id, unless isFile says otherwise.
func (r *recordings) read(ctx context.Context, names []string, isFile func(string) bool) ([]*recording.Session, error) {
	if slices.ContainsFunc(names, func(name string) bool { return !isFile(name) }) {
		if err := r.dial(); err != nil {
			return nil, err
		}
	}
	sessions := make([]*recording.Session, len(names))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(exportsAtOnce)
	for i, name := range names {
		reads.Go(func() (err error) {
			if isFile(name) {
				sessions[i], err = readExport(name)
			} else {
				sessions[i], err = r.download(ctx, name)
			}
			if err == nil && r.dropsEvents {
				sessions[i].Events = nil
			}
			return err
		})
	}
	return sessions, reads.Wait()
}

func (r *recordings) download(ctx context.Context, id string) (*recording.Session, error) {
	var export bytes.Buffer
	if err := r.server.Export(ctx, id, &export); err != nil {
		return nil, err
	}
	return recording.Read(id, &export)
}

func readExport(name string) (*recording.Session, error) {
	var export io.Reader = os.Stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, usageError("%w; name a session, or a file from turnbook sessions export", err)
		}
		defer func() { _ = file.Close() }()
		export = file
	}
	recorded, err := recording.Read(strings.TrimSuffix(filepath.Base(name), filepath.Ext(name)), withoutBOM(export))
	if err != nil {
		return nil, usageError("%s is not a whole export: %w; make one with turnbook sessions export", name, err)
	}
	return recorded, nil
}

// tenantName is the tenant whose sessions were read.
func (r *recordings) tenantName(ctx context.Context) (string, error) {
	if r.server == nil {
		return cmp.Or(r.tenant, ids.DefaultTenant), nil
	}
	var caller struct{ Tenant string }
	err := r.server.Do(ctx, http.MethodGet, "/v1/caller", nil, &caller)
	return caller.Tenant, err
}
