package bedrock

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// signer is a transport that signs with SigV4. It lies under the account's client, so the signature covers the
// account's query and headers.
type signer struct {
	credentials aws.Credentials
	region      string
	next        http.RoundTripper
}

func (s signer) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	_ = request.Body.Close()
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Body = io.NopCloser(bytes.NewReader(body))
	request.ContentLength = int64(len(body))
	// The signature takes the place of any key.
	request.Header.Del("Authorization")
	service := "bedrock"
	if config.IsMantle(request.URL.Hostname()) {
		service = "bedrock-mantle"
	}
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	err = v4.NewSigner().SignHTTP(request.Context(), s.credentials, request, hash, service, s.region, time.Now())
	if err != nil {
		return nil, err
	}
	return s.next.RoundTrip(request)
}
