package stream

import (
	"sync/atomic"
	"time"
)

// lastHeard is when the provider last sent anything. A driver notes it while the heartbeat reads it.
type lastHeard struct{ unixMilli atomic.Int64 }

func (l *lastHeard) note() { l.unixMilli.Store(time.Now().UnixMilli()) }

// at is zero if nothing has come yet.
func (l *lastHeard) at() time.Time {
	if noted := l.unixMilli.Load(); noted > 0 {
		return time.UnixMilli(noted).UTC()
	}
	return time.Time{}
}
