// Package signing signs requests as Standard Webhooks does, for tools and for webhooks.
package signing

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// ErrBadSecret is for a secret that nothing can be signed with.
var ErrBadSecret = errors.New(config.BadWebhookSecret)

// Signer signs with each of its secrets, so that a receiver that knows any one can verify. With none, it does nothing.
type Signer []*standardwebhooks.Webhook

// New reads the secrets.
func New(ctx context.Context, resolver *secret.Resolver, secrets []secret.Value) (signer Signer, _ error) {
	for _, reference := range secrets {
		text, err := resolver.Resolve(ctx, reference)
		if err != nil {
			return nil, err
		}
		webhook, err := standardwebhooks.NewWebhook(text)
		if err != nil {
			return nil, ErrBadSecret
		}
		signer = append(signer, webhook)
	}
	return signer, nil
}

// Sign adds the headers for a message that is sent now.
func (s Signer) Sign(header http.Header, id string, body []byte) {
	if len(s) == 0 {
		return
	}
	now := time.Now()
	signatures := make([]string, len(s))
	for i, webhook := range s {
		// It only computes an HMAC, which cannot fail.
		signatures[i], _ = webhook.Sign(id, now, body)
	}
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
}
