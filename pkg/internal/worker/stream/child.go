package stream

import (
	"context"
	"log/slog"

	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file is the side of the host that child processes need.

func (h *host) SaveFiles(files []byte) (err error) {
	key := ""
	if files != nil {
		key, err = h.engine.Ledger.SaveFiles(h.ctx, h.head, files)
	}
	if err == nil {
		h.staged.Saved = &key
	}
	return err
}

func (h *host) LoadFiles() ([]byte, error) {
	if h.head.Binding.Saved == "" {
		return nil, nil
	}
	return h.engine.Ledger.Files(h.ctx, h.head.Binding.Saved)
}

// dropSuperseded deletes the files that a commit has replaced, or did not take.
func (h *host) dropSuperseded(before string, report session.Report) {
	if report.Saved == nil {
		return
	}
	for _, key := range []string{before, *report.Saved} {
		if key == "" || key == h.head.Binding.Saved {
			continue
		}
		if err := h.engine.Ledger.DropFiles(h.ctx, key); err != nil {
			slog.WarnContext(h.ctx, "an agent's old files were not deleted", "error", err)
		}
	}
}

func (h *host) Changed() <-chan struct{} { return h.changed }

func (h *host) Refresh() error {
	head, err := h.claim.writer.Load(h.ctx)
	switch {
	case err != nil:
		// The next signal will try again, and a store that stays down costs the lease.
		slog.WarnContext(h.ctx, "a session could not be read", "error", err)
		return nil
	case !head.IsActive(h.active.ID):
		return session.ErrTurnOver
	}
	h.head = head
	return h.catchUp(h.reader())
}

func (h *host) Permitted(providerCallID string) (optionID string, _ bool) {
	call := h.calls[providerCallID]
	if call == nil {
		return "", false
	}
	open := h.head.Call(call.id)
	return call.optionID, open != nil && open.State == session.AtProvider
}

func (h *host) Withdraw(providerCallID string) {
	if call := h.calls[providerCallID]; call != nil {
		h.staged.Withdrawn = append(h.staged.Withdrawn, call.id)
	}
}

// probe checks a provider's health, if this config has it.
func (w *Worker) probe(ctx context.Context, source string) error {
	for _, declared := range w.Config.Providers {
		if declared.CheckSource() == source {
			return w.Catalogues.Discover(ctx, source, func(bool) (catalogue.Found, error) {
				return checkup.Service(ctx, w.Runtime, declared)
			})
		}
		if declared.Source() != source {
			continue
		}
		return w.Catalogues.Discover(ctx, source, func(bool) (found catalogue.Found, _ error) {
			driver, err := w.connect(ctx, declared)
			if prober, ok := driver.(provider.Prober); ok && err == nil {
				found.Health, err = prober.Probe(ctx)
			}
			return found, err
		})
	}
	return nil
}
