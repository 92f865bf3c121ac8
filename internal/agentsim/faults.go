package agentsim

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Op is a kind of request.
type Op string

// The kinds of request.
const (
	Create       Op = "create"
	ListSessions Op = "list sessions"
	GetSession   Op = "get session"
	Delete       Op = "delete"
	Attach       Op = "attach"
	SendMessage  Op = "send message"
	SendResult   Op = "send result"
	SendCancel   Op = "send cancel"
	ListTurns    Op = "list turns"
	GetTurn      Op = "get turn"
	ListItems    Op = "list items"
	SendVerdict  Op = "send verdict"
	Provision    Op = "provision"
	ListModels   Op = "list models"
	CallModel    Op = "call model"
)

// Fault makes requests of one kind fail.
type Fault struct {
	Op Op
	// Times is how many requests fail. 0 means one, and a negative number all.
	Times int
	// Applied lets the request take effect first, so that only its reply fails.
	Applied bool
	// Status is the error to answer with. Without one, the connection is broken instead.
	Status                    int
	Code, Message, RetryAfter string
	// Before runs just before a request is failed.
	Before func()
}

// Inject adds faults. Those for one kind of request are used in order.
func (s *Server) Inject(faults ...Fault) {
	s.locked(func() {
		for _, fault := range faults {
			fault.Times = cmp.Or(fault.Times, 1)
			s.faults = append(s.faults, &fault)
		}
	})
}

// Heal removes every fault.
func (s *Server) Heal() { s.locked(func() { s.faults = nil }) }

// nextFault counts a request, and returns the fault that applies to it, or nil.
func (s *Server) nextFault(op Op) (fault *Fault) {
	s.locked(func() {
		s.requests[op]++
		if op == CallModel && s.quota.isSpent(s.quirks.RequestsPerSecond) {
			fault = &Fault{Status: http.StatusTooManyRequests, Code: "rate_limit_exceeded", RetryAfter: "1"}
			return
		}
		if i := slices.IndexFunc(s.faults, func(f *Fault) bool { return f.Op == op && f.Times != 0 }); i >= 0 {
			fault = s.faults[i]
			fault.Times--
		}
	})
	if fault != nil && fault.Before != nil {
		fault.Before()
	}
	return fault
}

func (f *Fault) fail(w http.ResponseWriter) {
	if f.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	if f.RetryAfter != "" {
		w.Header().Set("Retry-After", f.RetryAfter)
	}
	message := cmp.Or(f.Message, "The request failed.")
	refused := &refusal{status: f.Status, kind: "server_error", code: f.Code, message: message}
	refused.write(w)
}

// quota counts requests in fixed seconds, which allows less of a burst than a token bucket does.
type quota struct {
	second        int64
	used, refused int
}

func (q *quota) isSpent(perSecond int) bool {
	if now := time.Now().Unix(); now != q.second {
		q.second = now
		q.used = 0
	}
	q.used++
	if perSecond == 0 || q.used <= perSecond {
		return false
	}
	q.refused++
	return true
}

// OverQuota counts the requests that RequestsPerSecond has refused.
func (s *Server) OverQuota() (count int) {
	s.locked(func() { count = s.quota.refused })
	return count
}
