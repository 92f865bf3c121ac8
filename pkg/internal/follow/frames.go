package follow

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Frames writes server-sent events.
type Frames struct {
	out       http.ResponseWriter
	lastWrite time.Time
	err       error
}

// NewFrames starts a response of server-sent events.
func NewFrames(out http.ResponseWriter) *Frames {
	out.Header().Set("Content-Type", "text/event-stream")
	// A proxy that compresses a stream would hold its events back.
	out.Header().Set("Cache-Control", "no-store, no-transform")
	out.Header().Set("X-Accel-Buffering", "no")
	return &Frames{out: out}
}

// Err is the error of the first write that failed. Nothing is written after it.
func (f *Frames) Err() error { return f.err }

// Printf writes text that is already in the form of frames.
func (f *Frames) Printf(format string, args ...any) {
	if f.err == nil {
		_, f.err = fmt.Fprintf(f.out, format, args...)
		f.lastWrite = time.Now()
	}
}

// Data writes a frame: its other fields, and then a value as JSON.
func (f *Frames) Data(fields string, value any) error {
	encoded, err := plainjson.Marshal(value)
	if err == nil {
		f.Printf("%sdata: %s\n\n", fields, encoded)
	}
	return cmp.Or(err, f.err)
}

// Flush sends what has been written.
func (f *Frames) Flush() error { return cmp.Or(f.err, http.NewResponseController(f.out).Flush()) }
