// Judges a test broker's OAUTHBEARER tokens, and prints what tests want to see of them.

import java.util.Base64;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

public class TokenJudge extends OAuthBearerUnsecuredValidatorCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback asked) {
            asked.inputExtensions().map().forEach((name, value) -> System.err.println("extension " + name + "=" + value));
        }
        // A JWT has dots, and is left to Kafka. A token of MSK is a signed URL, which the test checks.
        if (callbacks[0] instanceof OAuthBearerValidatorCallback asked && !asked.tokenValue().contains(".")) {
            System.err.println("signed URL " + new String(Base64.getUrlDecoder().decode(asked.tokenValue())));
            long now = System.currentTimeMillis();
            asked.token(new Token(asked.tokenValue(), Set.of(), now + 900_000, "bearer", now));
            return;
        }
        super.handle(callbacks);
    }
}
