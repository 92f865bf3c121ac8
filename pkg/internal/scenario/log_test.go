package scenario

import (
	"encoding/json"
	"log/slog"
	"slices"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// keepLog logs as a function on AWS does, and returns a way to find the lines that CloudWatch would take a metric from.
func (w *world) keepLog() func(metric string) []object {
	byMetric := map[string][]object{}
	before := slog.Default()
	w.Cleanup(func() { slog.SetDefault(before) })
	slog.SetDefault(telemetry.NewLogger(writerFunc(func(text []byte) (int, error) {
		var line object
		var embedded struct {
			AWS struct {
				Timestamp         int64
				CloudWatchMetrics []struct{ Metrics []struct{ Name string } }
			} `json:"_aws"`
		}
		assert.NoError(w, json.Unmarshal(text, &line))
		assert.NoError(w, json.Unmarshal(text, &embedded))
		for _, directive := range embedded.AWS.CloudWatchMetrics {
			for _, metric := range directive.Metrics {
				assert.IsType(w, 1.0, line[metric.Name])
				w.locked(func() { byMetric[metric.Name] = append(byMetric[metric.Name], line) })
			}
		}
		return len(text), nil
	}), telemetry.LogOptions{Namespace: "test"}))
	return func(metric string) (lines []object) {
		w.locked(func() { lines = slices.Clone(byMetric[metric]) })
		return lines
	}
}
